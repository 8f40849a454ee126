// Tensor names that transpose, squeeze and slice, in both directions.
#include <doctest/doctest.h>

#include <gatefold/io.hpp>
#include <numeric>

#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

struct Pair {
  Linear<2, 3> a;
  Linear<2, 3> b;

  static constexpr void visit(auto& visitor) {
    visitor("a", &Pair::a);
    visitor("b", &Pair::b);
  }
};

/// A file whose tensor "t.weight" counts from 0.
struct Counting : ScratchFolder {
  std::filesystem::path file = path() / "counting";
  Tensor<float, dynamic, dynamic, dynamic> values;

  explicit Counting(std::array<std::size_t, 3> shape) : values(shape) {
    std::iota(values.data(), values.data() + values.size(), 0.0F);
    save_tensor(values, file, "t.weight");
  }

  /// Loads it, compares `b`, and checks that saving gives the same tensor.
  void check(const std::vector<TensorName>& names, const std::vector<float>& b) const {
    Pair pair;
    load_weights(pair, file, {.names = names});
    CHECK(same_bits(get_parameter(pair, "b.weight"), b));
    save_weights(pair, path() / "saved", {.names = names});
    const auto saved = load_tensor<dynamic, dynamic, dynamic>(path() / "saved", "t.weight");
    CHECK(saved.shape() == values.shape());
    CHECK(same_bits(saved, values));
  }
};

}  // namespace

TEST_CASE("names cut a tensor into rows, columns or alternate rows, transposed or not, and put it together again") {
  Counting({6, 2, 1}).check({{.parameter = "{a,b}", .tensor = "t", .squeeze = {2}}}, {6, 7, 8, 9, 10, 11});
  Counting({1, 2, 6}).check({{.parameter = "{a, b}", .tensor = "t", .transpose = true, .squeeze = {0}}},
                            {3, 9, 4, 10, 5, 11});
  Counting({3, 1, 4}).check({{.parameter = "a", .tensor = "t", .squeeze = {1}},
                             {.parameter = "b", .tensor = "t", .first_column = 2, .squeeze = {1}}},
                            {2, 3, 6, 7, 10, 11});
  Counting({1, 6, 2}).check({{.parameter = "a", .tensor = "t", .row_step = 2, .squeeze = {0}},
                             {.parameter = "b", .tensor = "t", .first_row = 1, .row_step = 2, .squeeze = {0}}},
                            {2, 3, 6, 7, 10, 11});
  Counting({1, 4, 3}).check({{.parameter = "a", .tensor = "t", .transpose = true, .squeeze = {0}},
                             {.parameter = "b", .tensor = "t", .transpose = true, .first_column = 2, .squeeze = {0}}},
                            {6, 9, 7, 10, 8, 11});
}

TEST_CASE("axes of size 1 need no name, and a part of a tensor is taken only if the rest may be ignored") {
  const Counting counting({5, 1, 4});
  Linear<4, 5> whole;
  load_weights(whole, counting.file, {.names = {{"weight", "t.weight"}}});
  CHECK(same_bits(get_parameter(whole, "weight"), counting.values));

  Linear<2, 3> part;
  LoadOptions options{.names = {{.parameter = "weight", .tensor = "t.weight", .first_row = 1, .first_column = 1}}};
  CHECK_REFUSED(MismatchError, "found (5, 1, 4)", load_weights(part, counting.file, options));
  options.ignore = {"t"};
  load_weights(part, counting.file, options);
  CHECK(same_bits(get_parameter(part, "weight"), std::vector<float>{5, 6, 9, 10, 13, 14}));
  options.names[0].first_row = 3;
  CHECK_REFUSED(MismatchError, "found (5, 1, 4)", load_weights(part, counting.file, options));
}

TEST_CASE("columns that no parameter takes, and names that cannot be meant, are refused") {
  const Counting counting({1, 3, 5});
  Pair pair;
  const std::vector<TensorName> apart{{"a", "t"}, {.parameter = "b", .tensor = "t", .first_column = 3}};
  CHECK_REFUSED(MismatchError, "before those of b.weight", load_weights(pair, counting.file, {.names = apart}));
  CHECK_REFUSED(MismatchError, "\"c\"", load_weights(pair, counting.file, {.names = {{"{a,c}", "t"}}}));
  CHECK_REFUSED(MismatchError, "does not fit",
                load_weights(pair, counting.file, {.names = {{.parameter = "a", .tensor = "t", .row_step = 0}}}));
  seed(pair, 1);
  CHECK_REFUSED(MismatchError, "a gap or an overlap", save_weights(pair, counting.path() / "saved", {.names = apart}));
}
