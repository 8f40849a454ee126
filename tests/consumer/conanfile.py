"""Conan's test package."""

from conan import ConanFile
from conan.tools.build import can_run
from conan.tools.cmake import CMake, cmake_layout


class Consumer(ConanFile):
    settings = ("os", "arch", "compiler", "build_type")
    generators = ("CMakeDeps", "CMakeToolchain")

    def requirements(self) -> None:
        self.requires(self.tested_reference_str)

    def layout(self) -> None:
        cmake_layout(self)

    def build(self) -> None:
        options = self.dependencies["gatefold"].options
        if not options.io:
            self.output.warning("SKIPPED: the test needs the option io")
            return
        cmake = CMake(self)
        cmake.configure({"PART": "text" if options.text else "io", "SMALL": "ON"})
        cmake.build()

    def test(self) -> None:
        if can_run(self) and self.dependencies["gatefold"].options.io:
            CMake(self).ctest(["--output-on-failure", "--no-tests=error"])
