// A list of layers of one type, as PyTorch's ModuleList.
#pragma once

#include <cstddef>
#include <vector>

#include "../core/error.hpp"
#include "../core/move_detector.hpp"
#include "sizes.hpp"

namespace gatefold {

/// `Count` layers on the heap, of which a token uses `Active`. They are named "0", "1" and so on.
template <class L, std::size_t Count, std::size_t Active = Count>
class LayerList {
 public:
  /// With a dynamic `Count` it is empty.
  LayerList() : layers_(Count == dynamic ? 0 : Count) {}

  /// So many copies of a layer.
  LayerList(std::size_t count, const L& layer) : layers_(Size<Count>(count), layer) {}

  /// The layer at that index. Throws `InputError` if there is none.
  [[nodiscard]] L& operator[](std::size_t index) { return layers_[checked(index)]; }
  /// The same for reading.
  [[nodiscard]] const L& operator[](std::size_t index) const { return layers_[checked(index)]; }

  [[nodiscard]] L* begin() { return layers_.data(); }                      ///< the layers as a range
  [[nodiscard]] const L* begin() const { return layers_.data(); }          ///< likewise
  [[nodiscard]] L* end() { return begin() + layers_.size(); }              ///< likewise
  [[nodiscard]] const L* end() const { return begin() + layers_.size(); }  ///< likewise

  /// The number of layers.
  [[nodiscard]] static constexpr std::size_t size()
    requires(Count != dynamic)
  {
    return Count;
  }

  /// The same, if it is dynamic.
  [[nodiscard]] std::size_t size() const
    requires(Count == dynamic)
  {
    return layers_.size();
  }

  /// Drops the last layers, or adds new ones.
  void resize(std::size_t count)
    requires(Count == dynamic)
  {
    layers_.resize(count);
    moves_ = {};
  }

  /// @private
  [[nodiscard]] const detail::MoveDetector& moves() const { return moves_; }

 private:
  [[nodiscard]] std::size_t checked(std::size_t index) const {
    if (index < layers_.size()) return index;
    if (!detail::MoveDetector::Watch(moves_).holds()) fail<InputError>("the layer was moved from");
    if (layers_.empty())
      fail<InputError>("a dynamic number of layers is not set: give it to the constructor, or load the model");
    fail<InputError>("index ", index, " is out of range: there are ", layers_.size());
  }

  std::vector<L> layers_;
  detail::MoveDetector moves_;
};

}  // namespace gatefold
