// Gives parameters their values: the one way in for loading, seeding, setting and converting.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "../core/executor.hpp"
#include "../core/inline.hpp"
#include "../core/memory.hpp"
#include "../core/numa.hpp"
#include "../core/progress.hpp"
#include "../kernels/gemm/packing.hpp"
#include "../kernels/paths.hpp"
#include "inventory.hpp"

namespace gatefold::detail {

struct Fill {
  const Parameter* target;
  Format format;  ///< for a matrix; plain parameters are f32

  /// Writes `count` rows from `first` on. Several threads call it at once.
  std::function<void(std::size_t first, std::size_t count, float* out)> source;

  /// If set, it writes those rows of a matrix straight into their zeroed panel.
  std::function<void(std::size_t first, std::size_t count, std::byte* panel)> panel_source{};

  bool at_once = false;  ///< either source is asked for all rows in one call

  [[nodiscard]] std::size_t bytes() const { return target->bytes(format); }

  [[noreturn]] void refuse_rows(std::size_t first, std::size_t count) const {
    fail<InputError>("the parameter ", target->name, " has a value in rows ", first, " to ", first + count - 1,
                     " that ", name_of(format), " cannot hold");
  }

  /// Throws `UnsupportedError` unless values can be rounded to the format.
  void check() const {
    if (target->offloaded()) {
      fail<UnsupportedError>("the parameter ", target->name, " cannot be changed: the model was loaded with ",
                             "LoadOptions::experts, which has offloaded its experts");
    }
    if (target->matrix == nullptr || is_ours(format) || panel_source) return;
    fail<UnsupportedError>("the parameter ", target->name, " cannot be converted to ", name_of(format),
                           ", which only GGUF files bring; it can be to ", our_formats);
  }
};

/// Fills all of the parameters or, if it throws, none. The matrices share one block of memory, in the given order.
/// Progress counts their weights. `finder` gives kernels for their formats.
void fill_parameters(std::span<const Fill> fills, KernelFinder finder, Executor& executor,
                     const Progress& progress = {}, const std::stop_token& stop = {});

#ifndef GATEFOLD_COMPILED_CORE
struct PanelFill {
  const Fill* fill;
  std::size_t first_row;
  std::byte* place;

  [[nodiscard]] std::size_t rows() const {
    return fill->at_once ? fill->target->rows() : std::min(panel_rows, fill->target->rows() - first_row);
  }
  [[nodiscard]] std::size_t size() const { return rows() * fill->target->columns(); }

  void run(const Kernels& kernels, std::vector<float>& floats) const {
    if (fill->panel_source) return fill->panel_source(first_row, rows(), place);
    floats.resize(std::max(floats.size(), size()));
    fill->source(first_row, rows(), floats.data());
    const std::size_t columns = fill->target->columns();
    for (std::size_t row = 0; row < rows(); row += panel_rows) {
      const std::size_t count = std::min(panel_rows, rows() - row);
      if (!pack_panel(kernels, fill->format, &floats[row * columns], count, columns,
                      place + matrix_bytes(fill->format, row, columns))) {
        fill->refuse_rows(first_row + row, count);
      }
    }
  }
};

/// Divides the block of the fills' matrices among the executor's NUMA nodes, as `node_of_part` says.
[[gnu::cold]] inline void bind_to_nodes(std::span<const Fill> fills, std::byte* start, Executor& executor) {
  const std::size_t nodes = executor.numa_nodes();
  std::size_t node = 0;  // of the bytes from `start` to `end`
  std::byte* end = start;
  for (const Fill& fill : fills) {
    const Parameter& target = *fill.target;
    const std::size_t panels = target.matrix != nullptr ? divide_up(target.rows(), panel_rows) : 0;
    for (std::size_t panel = 0; panel < panels; ++panel) {
      const std::size_t next =
          target.of_expert ? node_of_part(target.expert, target.experts, nodes) : node_of_part(panel, panels, nodes);
      if (next != node && end != start) executor.bind_memory({std::exchange(start, end), end}, node);
      node = next;
      end += fill.bytes() / panels;
    }
  }
  if (end != start) executor.bind_memory({start, end}, node);
}

[[gnu::cold]] GATEFOLD_INLINE void fill_parameters(std::span<const Fill> fills, KernelFinder finder, Executor& executor,
                                                   const Progress& progress, const std::stop_token& stop) {
  const Kernels& kernels = finder({});
  std::size_t bytes = 0;
  std::size_t total = 0;
  for (const Fill& fill : fills) {
    fill.check();
    bytes += fill.target->matrix != nullptr ? fill.bytes() : 0;
    total += fill.target->size();
  }
  const auto memory = std::make_shared<const Buffer>(bytes);
  if (executor.numa_nodes() > 1) bind_to_nodes(fills, memory->data(), executor);

  constexpr std::size_t step_weights = std::size_t{8} << 20U;  // some hundredths of a second between reports
  std::vector<std::vector<float>> floats(executor.workers());
  std::vector<PanelFill> panels;
  std::size_t queued = 0;
  std::size_t done = 0;
  const auto run_panels = [&] {
    throw_if_stopped(stop, "loading");
    executor.run(panels.size(),
                 [&](std::size_t task, std::size_t worker) { panels[task].run(kernels, floats[worker]); });
    panels.clear();
    done = queued;
    if (progress) progress(done, total);
  };

  std::vector<std::vector<float>> plain(fills.size());
  std::byte* place = memory->data();
  run_panels();
  for (std::size_t index = 0; const Fill& fill : fills) {
    const Parameter& target = *fill.target;
    if (target.matrix == nullptr) {
      plain[index].resize(target.size());
      fill.source(0, target.rows(), plain[index].data());
      queued += target.size();
    }
    for (std::size_t row = 0; target.matrix != nullptr && row < target.rows(); row += panels.back().rows()) {
      if (queued - done >= step_weights && panels.size() >= executor.workers()) run_panels();
      queued += panels.emplace_back(PanelFill{&fill, row, place}).size();
      place += matrix_bytes(fill.format, panels.back().rows(), target.columns());
    }
    ++index;
  }
  run_panels();
  throw_if_stopped(stop, "loading");

  place = memory->data();
  for (std::size_t index = 0; const Fill& fill : fills) {
    const Parameter& target = *fill.target;
    if (target.matrix != nullptr) {
      target.matrix->format = fill.format;
      target.matrix->finder = finder;
      target.matrix->memory = {memory, std::exchange(place, place + fill.bytes())};
    } else {
      std::copy_n(plain[index].data(), target.size(),
                  target.optional ? target.create(target.optional, target.shape) : target.values);
    }
    ++index;
  }
}
#endif

}  // namespace gatefold::detail
