from qloom._utils.blas import get_thread_pools, limit_blas_threads


def get_thread_count():
    # A build without threads stays at 1.
    return max(pool["num_threads"] for pool in get_thread_pools().select(user_api="blas").info())


def test_overlapping_limits_restore_original_count():
    first, second = limit_blas_threads(1), limit_blas_threads(2)
    with get_thread_pools().limit(limits=3, user_api="blas"):
        first.__enter__()
        second.__enter__()
        assert get_thread_count() == 1
        first.__exit__(None, None, None)
        assert get_thread_count() == 2
        second.__exit__(None, None, None)
        assert get_thread_count() == 3
