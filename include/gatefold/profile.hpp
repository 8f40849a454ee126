// What a layer costs, what this machine can do, and where a model's time goes. Needs only what gatefold.hpp needs.
#pragma once

#include "core/begin_headers.inc"
//
#include "gatefold.hpp"
#include "profile/cost.hpp"
#include "profile/limits.hpp"
#include "profile/profile.hpp"
//
#include "core/end_headers.inc"
