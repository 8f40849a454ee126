// Views in the hands of the standard library, and views of temporaries.
#include <doctest/doctest.h>

#include <algorithm>
#include <gatefold/tensor/tensor.hpp>
#include <optional>
#include <xtensor/views/xview.hpp>

#include "support/allocations.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using test::doubles;
using test::Doubles;

namespace {

using Column = Tensor<float, dynamic, 1>;

template <class V>
Doubles first_values(const std::vector<V>& views) {
  Doubles values;
  for (const V& view : views) values.push_back(view(0, 0));
  return values;
}

}  // namespace

TEST_CASE("swapping views exchanges what they refer to, and writes nothing") {
  Column values{{1}, {2}, {3}};
  Output<1> a = values.slice(0, 1);
  Output<1> b = values.slice(1, 2);
  std::swap(a, b);
  CHECK((doubles(a) == Doubles{2, 3} && doubles(b) == Doubles{1}));
  std::ranges::swap(a, b);
  std::swap(a, a);
  CHECK((doubles(a) == Doubles{1} && doubles(b) == Doubles{2, 3}));
  CHECK(doubles(std::exchange(a, b)) == Doubles{1});
  CHECK(a.data() == b.data());
  CHECK(doubles(values) == Doubles{1, 2, 3});
  a = values.slice(0, 2);
  CHECK(doubles(values) == Doubles{1, 1, 2});
}

TEST_CASE("sorting and inserting views writes nothing, and erasing a writable one is refused") {
  const std::vector<float> original = test::noise(40, 3);  // enough for each stage of std::sort
  std::vector<float> values = original;
  std::vector<Output<1>> views;
  for (float& value : values) views.insert(views.begin(), Output<1>(&value, 1));
  std::ranges::sort(views, {}, [](const Output<1>& view) { return view(0, 0); });
  Doubles sorted = doubles(original);
  std::ranges::sort(sorted);
  CHECK(first_values(views) == sorted);

  std::vector<Input<1>> readers(views.begin(), views.end());
  readers.erase(readers.begin());
  CHECK(first_values(readers) == Doubles(sorted.begin() + 1, sorted.end()));
  CHECK_REFUSED(InputError, "moved onto another", views.erase(views.begin()));
  std::optional<Output<1>> maybe = views[5];
  CHECK_REFUSED(InputError, "moved onto another", maybe = Output<1>(views[6].data(), 1));
  CHECK(maybe.emplace(views[6]).data() == views[6].data());
  CHECK(values == original);
}

TEST_CASE("a view keeps a temporary alive for as long as it or a part of it lives") {
  const std::size_t before = test::live_allocations();
  {
    const Input<1> of_tensor = Column{{1}, {2}};
    const Input<1> of_vector = std::vector<float>{3, 4};
    const Input<1> of_array = std::array{5.0F, 6.0F};
    const Input<1> of_container = xt::xtensor<float, 2>{{7}, {8}};
    const View<const float, 1> of_row = xt::view(Column{{9}, {10}}, 1);
    const View<const float, dynamic, dynamic> of_part = Input<1>(Column{{11}, {12}}).slice(1, 1);
    const std::vector<std::vector<float>> reusing_freed_memory(8, std::vector<float>(2));
    CHECK(doubles(of_tensor) == Doubles{1, 2});
    CHECK(doubles(of_vector) == Doubles{3, 4});
    CHECK(doubles(of_array) == Doubles{5, 6});
    CHECK(doubles(of_container) == Doubles{7, 8});
    CHECK(doubles(of_row) == Doubles{10});
    CHECK(doubles(of_part) == Doubles{12});
  }
  const std::size_t after = test::live_allocations();
  CHECK(after == before);
}

TEST_CASE("a view stays valid when its tensor is assigned values of the same shape") {
  Column values{{1}, {2}};
  const Column other{{5}, {6}};
  const Input<1> view = values;
  values = other;
  values += other;
  CHECK(view.data() == values.data());
  CHECK(doubles(view) == Doubles{10, 12});
}
