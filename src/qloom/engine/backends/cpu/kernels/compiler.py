"""A numba pipeline for functions that only other compiled functions call.

numba optimizes each function together with all its callees and generates machine code for it, so
a kernel at call depth 5 would be compiled 5 times. With this pipeline only the entry point is.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Leave the module passes to the callers that link this, and generate no code here."""
        self._shared_module = self._final_module.clone()
        linkages = {"linkonce_odr": self._shared_module, "available_externally": self._final_module}
        for linkage, module in linkages.items():
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        # A version of numba without this attribute gets its own pipeline, which is only slower.
        library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        if hasattr(library, "_shared_module"):
            library.enable_object_caching()
            self.state.library = library
        return super().compile_extra(function)
