"""Stands in for ConanCenter's recipes of the dependencies, with their names, requirements, targets and definitions.

The files are those of the prefix that GATEFOLD_STAND_INS names.
"""

import os
from pathlib import Path

from conan import ConanFile
from conan.tools.files import copy

FILES = {
    "xtl": ("include/xtl/*",),
    "xsimd": ("include/xsimd/*",),
    "xtensor": ("include/xtensor/*",),
    "nlohmann_json": ("include/nlohmann/*",),
    "xxhash": ("include/xxhash.h",),
    "pcre2": ("include/pcre2.h", "lib/libpcre2-8.so*"),
    "utf8proc": ("include/utf8proc.h", "lib/libutf8proc.so*"),
}


class StandIn(ConanFile):
    def configure(self) -> None:
        self.package_type = "shared-library" if self.name in ("pcre2", "utf8proc") else "header-library"

    def requirements(self) -> None:
        if self.name == "xtensor":
            for reference in ("xtl/0.8.0", "nlohmann_json/3.11.3", "xsimd/13.2.0"):
                self.requires(reference)

    def package(self) -> None:
        for pattern in FILES[self.name]:
            copy(self, pattern, Path(os.environ["GATEFOLD_STAND_INS"]), self.package_folder)

    def package_info(self) -> None:
        if self.name in ("xtl", "xsimd", "xtensor"):
            self.cpp_info.set_property("cmake_target_name", self.name)
        if self.name == "xtensor":
            self.cpp_info.defines = ["XTENSOR_USE_XSIMD"]
        if self.name == "utf8proc":
            self.cpp_info.libs = ["utf8proc"]
        if self.name == "pcre2":
            self.cpp_info.set_property("cmake_file_name", "PCRE2")
            self.cpp_info.components["pcre2-8"].set_property("cmake_target_name", "PCRE2::8BIT")
            self.cpp_info.components["pcre2-8"].libs = ["pcre2-8"]
