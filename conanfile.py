"""The Conan 2 recipe."""

import re
from pathlib import Path
from typing import ClassVar

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.build import check_min_cppstd
from conan.tools.files import copy, load


class Gatefold(ConanFile):
    name = "gatefold"
    description = "Header-only transformers and Mixture-of-Experts models for the CPU, composed by type"
    license = "MIT"
    topics = ("transformer", "mixture-of-experts", "inference", "simd", "header-only")
    package_type = "header-library"
    settings = ("os", "compiler")
    options: ClassVar = {"io": [True, False], "text": [True, False], "hwloc": [True, False], "benchmark": [True, False]}
    default_options: ClassVar = {"io": True, "text": True, "hwloc": False, "benchmark": False}
    exports_sources = (
        "include/*",
        "cmake/gatefold-*.cmake",
        "cmake/sources/*",
        "benchmarks/draw_roofline.py",
        "LICENSE",
    )
    no_copy_source = True
    test_package_folder = "tests/consumer"

    def set_version(self) -> None:
        project = load(self, Path(self.recipe_folder, "CMakeLists.txt"))
        self.version = re.findall(r"project\(gatefold VERSION ([\d.]+)", project)[0]

    def wants(self, option: str) -> bool:
        return bool(getattr(self.options, option))

    def requirements(self) -> None:
        self.requires("xtensor/0.27.1")
        self.requires("xsimd/13.2.0")  # this and nlohmann_json in the versions that xtensor's recipe pins
        if self.wants("io"):
            self.requires("nlohmann_json/3.11.3")
            self.requires("xxhash/[>=0.8 <1]")
        if self.wants("text"):
            self.requires("pcre2/[>=10.42 <11]")
            self.requires("utf8proc/[>=2.8 <3]")
        if self.wants("hwloc"):
            self.requires("hwloc/[>=2.4 <3]")
        if self.wants("benchmark"):
            self.requires("benchmark/[>=1.7 <2]")

    def validate(self) -> None:
        if self.wants("text") and not self.wants("io"):
            raise ConanInvalidConfiguration("gatefold's option text needs its option io")
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()

    def package(self) -> None:
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder, "licenses"))
        for pattern in ("include/*", "cmake/*", "benchmarks/*"):
            copy(self, pattern, self.source_folder, self.package_folder)

    def package_info(self) -> None:
        self.cpp_info.set_property("cmake_target_name", "gatefold::all")
        modules = ["cmake/gatefold-library.cmake", "cmake/gatefold-model-type.cmake"]
        self.cpp_info.set_property("cmake_build_modules", modules)
        needs = {"gatefold": ["xtensor::xtensor", "xsimd::xsimd"]}
        if self.wants("io"):
            needs["io"] = ["gatefold", "nlohmann_json::nlohmann_json", "xxhash::xxhash"]
        if self.wants("text"):
            needs["text"] = ["io", "pcre2::pcre2-8", "utf8proc::utf8proc"]
        if self.wants("hwloc"):
            needs["hwloc"] = ["gatefold", "hwloc::hwloc"]
        if self.wants("benchmark"):
            needs["benchmark"] = ["gatefold", "benchmark::benchmark"]
        for name, requires in needs.items():
            component = self.cpp_info.components[name]
            component.set_property("cmake_target_name", f"gatefold::{name}")
            component.requires = requires
            component.libdirs = []
            component.bindirs = []
        self.cpp_info.components["gatefold"].builddirs = ["cmake"]
        if self.settings.os in ("Linux", "FreeBSD"):  # type: ignore[attr-defined]
            self.cpp_info.components["gatefold"].system_libs = ["pthread"]
