// The hook through which a fine-tune, such as a LoRA, adds to a linear layer's output.
#pragma once

#include "../tensor/tensor.hpp"
#include "pass.hpp"
#include "plan.hpp"

namespace gatefold {

/// Makes a `Linear` compute W x + b + adapter(x), whatever the format of W. Sessions and experts on several threads may
/// call it at once. It must treat each row on its own.
class Adapter {
 public:
  Adapter() = default;
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;
  virtual ~Adapter() = default;

  /// Declares the scratch that `add` takes, as a layer does.
  virtual void plan(Plan& /*plan*/) const {}

  /// Adds its share to `y`, which holds W x + b.
  virtual void add(Input<dynamic> x, Output<dynamic> y, Pass pass) const = 0;
};

}  // namespace gatefold
