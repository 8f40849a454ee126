// Tensors and all their operations, without the layers. Needs xtensor, xsimd and threads.
#pragma once

#include "core/begin_headers.inc"
//
#include "core/error.hpp"
#include "core/executor.hpp"
#include "core/finite.hpp"
#include "core/thread_pool.hpp"
#include "core/unloadable.hpp"
#include "core/version.hpp"
#include "tensor/activations.hpp"
#include "tensor/attention.hpp"
#include "tensor/convolution.hpp"
#include "tensor/evaluate.hpp"
#include "tensor/indexing.hpp"
#include "tensor/interop.hpp"
#include "tensor/matmul.hpp"
#include "tensor/norms.hpp"
#include "tensor/print.hpp"
#include "tensor/reductions.hpp"
#include "tensor/sorting.hpp"
#include "tensor/tensor.hpp"
#include "tensor/views.hpp"
//
#include "core/end_headers.inc"
