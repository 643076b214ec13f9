"""Built-in data sets and users' files, as arrays and tables."""

lazy from qloom.data.labels import encode_labels as encode_labels
lazy from qloom.data.labels import select_labels as select_labels
lazy from qloom.data.labels import take_per_class as take_per_class
lazy from qloom.data.loading import from_arrays, load, read
lazy from qloom.data.loading import keep_classes as keep_classes
lazy from qloom.data.loading import load_test_set as load_test_set
lazy from qloom.data.options import ReadOptions
lazy from qloom.data.pixels import limit_image_size as limit_image_size
lazy from qloom.data.readers.builtin import NAMES
lazy from qloom.data.readers.dispatch import Source
lazy from qloom.data.readers.dispatch import is_image_directory as is_image_directory
lazy from qloom.data.readers.dispatch import resolve_source as resolve_source
lazy from qloom.data.readers.images import PRETRAINED_IMAGE_SIZE as PRETRAINED_IMAGE_SIZE
lazy from qloom.data.samples import Dataset, Samples
lazy from qloom.data.samples import drop_overlap as drop_overlap
lazy from qloom.data.schema import ArraySchema, Schema, TableSchema
lazy from qloom.data.schema import schema_from_dict as schema_from_dict
lazy from qloom.data.schema import schema_to_dict as schema_to_dict
lazy from qloom.data.splitting import assign_folds as assign_folds
lazy from qloom.data.splitting import sample_stratified as sample_stratified
lazy from qloom.data.splitting import sample_validation_mask as sample_validation_mask
lazy from qloom.data.splitting import split_train_test as split_train_test

# The names that are imported with `as` are for other qloom packages, and are not public.
__all__ = [
    "NAMES",
    "ArraySchema",
    "Dataset",
    "ReadOptions",
    "Samples",
    "Schema",
    "Source",
    "TableSchema",
    "from_arrays",
    "load",
    "read",
]
