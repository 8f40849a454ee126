# The order of the scripts in checks/. make starts the next one whenever a core is free, so the slowest come first.
after_build := tidy tests real-models one-binary programs browser json-schema
checks := build tools lint sanitizers aarch64 $(after_build) windows typed-programs fast-math threads \
  plain-headers clang each-header installed conan vcpkg fetch-content documents download

.PHONY: all $(checks)
all: $(checks)

$(filter-out build tools,$(checks)): tools
$(after_build): build
# It builds other programs in the same folder, so nothing else may be using that.
typed-programs: $(after_build)
# In a full run these keep the other core busy meanwhile. They need nothing that is built.
ifeq ($(MAKECMDGOALS),)
each-header conan: $(after_build)
endif

# The `+` lets the build share the pool's cores.
build:
	+@.ci/job $@
$(filter-out build,$(checks)):
	@MAKEFLAGS= .ci/job $@
