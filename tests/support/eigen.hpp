// Eigen, where Debian puts it, if it is there.
#pragma once

#if __has_include(<eigen3/Eigen/Core>)
#include <eigen3/Eigen/Core>
#define WITH_EIGEN
#endif
