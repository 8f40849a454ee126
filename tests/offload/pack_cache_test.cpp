// The cache into which a streamed checkpoint is packed.
#include <doctest/doctest.h>

#include <chrono>
#include <gatefold/offload.hpp>
#include <set>
#include <thread>

#include "support/file_bytes.hpp"
#include "support/full_disk.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

struct Cached {
  EditedCheckpoint folder{"granitemoe"};
  fs::path weights = folder.path() / "model.safetensors";
  ScratchFolder cache;
  StreamOptions stream{.memory = 50'000, .cache_folder = cache.path()};
  std::vector<Token> tokens = reference_tokens("granitemoe");

  [[nodiscard]] std::set<fs::path> files() const { return {fs::directory_iterator(cache.path()), {}}; }

  [[nodiscard]] AnyModel open(const fs::path& path) const { return load_tiny(path, {.experts = streamed(stream)}); }

  /// Streams the checkpoint, compares it with the resident one, and returns whether that took a new pack.
  [[nodiscard]] bool packs(const fs::path& path, std::optional<Format> format = {}) const {
    bool wrote = false;
    const auto watch = [&](std::size_t /*done*/, std::size_t /*total*/) {
      for (const fs::path& file : files()) wrote |= file.extension() == ".part";
    };
    const AnyModel model = load_tiny(path, {.weights = format, .experts = streamed(stream), .progress = watch});
    CHECK(same_bits(run(model, tokens), run(load_tiny(path, {.weights = format}), tokens)));
    return wrote;
  }

  [[nodiscard]] bool packs() const { return packs(folder.path()); }

  /// Changes one weight of an expert as `cp -p` of a fine-tune would: in place, with the same size and date.
  void fine_tune() const {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // a tick of the file system's clock
    const auto date = last_write_time(weights);
    const auto tensors = detail::safetensors::read_header(weights);
    flip_bit(weights, 8 * tensors.at("model.layers.0.block_sparse_moe.output_linear.weight").offset + 15);
    last_write_time(weights, date);
  }
};

}  // namespace

TEST_CASE_FIXTURE(Cached, "a checkpoint is packed once, and again only if its weights or the format change") {
  CHECK(packs());
  CHECK(!packs());
  fine_tune();
  CHECK(packs());
  CHECK(files().size() == 1);

  const ScratchFolder linked;
  for (const char* name : {"config.json", "model.safetensors"})
    create_hard_link(folder.path() / name, linked.path() / name);
  CHECK(!packs());
  CHECK(!packs(linked.path()));
  last_write_time(weights, last_write_time(weights) + std::chrono::hours(1));
  CHECK(!packs());
  CHECK(packs(folder.path(), Format::q8));
  CHECK(!packs());
  CHECK(files().size() == 2);
#ifndef _WIN32
  CHECK(status(*files().begin()).permissions() == fs::perms{0600});
#endif
}

TEST_CASE_FIXTURE(Cached, "two copies of a checkpoint share a pack, and each is read only once") {
  const EditedCheckpoint twin("granitemoe");
  const fs::path first = ExpertStream(open(folder.path())).file();
  CHECK(equivalent(ExpertStream(open(twin.path())).file(), first));
  for (const fs::path& path : {folder.path(), twin.path()}) {
    const auto never = [](std::size_t /*done*/, std::size_t /*total*/) { FAIL("the checkpoint is read again"); };
    load_tiny(path, {.experts = streamed(stream), .progress = never});
  }
}

TEST_CASE_FIXTURE(Cached, "a damaged pack is replaced") {
  REQUIRE(packs());
  const fs::path pack = *files().begin();
  resize_file(pack, 20'000);
  CHECK(packs());
  for (const std::uint64_t byte : {0U, 8U, 100U, 30'000U}) {  // the magic, the version, the header and the embedding
    flip_bit(pack, 8 * byte);
    CHECK(packs());
  }
  flip_bit(pack, 8 * (file_size(pack) - 12288));  // an expert, which is not read until a pass needs it
  CHECK_REFUSED(FileError, "load the model again", run(open(folder.path()), tokens));
  CHECK(packs());
}

TEST_CASE_FIXTURE(Cached, "a pack stays while it is streamed, and a hard link to it does no harm") {
  stream.memory = 20'000;
  const AnyModel running = open(folder.path());
  const auto before = run(running, tokens);
  fine_tune();
  stream.cache_limit = 0;
  CHECK(packs());
  create_hard_link(ExpertStream(running).file(), folder.path() / "backup");
  CHECK(same_bits(run(running, tokens), before));
}

TEST_CASE_FIXTURE(Cached, "a file of version 1 is streamed on after a hard link, but not after a change") {
  const fs::path file = folder.path() / "old.packed";
  copy(fs::path(GATEFOLD_FIXTURES) / "packed/granitemoe-q4-1.packed", file);
  stream.memory = 10'000;  // so that each pass reads
  const AnyModel model = open(file);
  const auto before = run(model, tokens);
  create_hard_link(file, folder.path() / "backup");
  CHECK(same_bits(run(model, tokens), before));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const auto date = last_write_time(file);
  flip_bit(file, 720'000);
  last_write_time(file, date);
  CHECK_REFUSED(FileError, "was cut, changed or renamed", run(model, tokens));
}

TEST_CASE_FIXTURE(Cached,
                  "the cache drops the packs of lost checkpoints, the oldest beyond its limit, and nothing else") {
  const fs::path foreign = cache.path() / "mine-20261229090000-20261229120000.packed";
  save_text("not ours", foreign);
  CHECK(packs(EditedCheckpoint("mixtral").path()));
  const fs::path first = ExpertStream(open(folder.path())).file();
  CHECK(files() == std::set{foreign, first});

  stream.cache_limit = 3 * file_size(first);
  CHECK(packs(folder.path(), Format::f16));
  for (const fs::path& file : files()) last_write_time(file, last_write_time(file) - std::chrono::hours(1));
  CHECK(!packs());
  stream.cache_limit = 2 * file_size(first);
  CHECK(packs(folder.path(), Format::q8));
  CHECK(files().size() == 3);
  CHECK((exists(first) && exists(foreign)));
}

TEST_CASE_FIXTURE(Cached, "what a killed process has left goes at the next load, and a live one's file stays") {
  REQUIRE(packs());
  save_text("of a process that was killed", cache.path() / ".gatefold-1-2.part");
  detail::AtomicFile live(cache.path() / "other");
  live.write("some");
  const fs::path unfinished = live.written();
  const fs::path pack = ExpertStream(open(folder.path())).file();
  CHECK(files() == std::set{pack, unfinished});
}

TEST_CASE_FIXTURE(Cached, "packing that is cancelled, or finds the disk full, leaves nothing") {
#ifdef __linux__
  const bool refused = throws<FileError>(
      [&] {
        const FullDisk full(60'000);
        return open(folder.path());
      },
      "cannot be written");
  CHECK(refused);
#else
  MESSAGE("SKIPPED: a full disk is imitated only on Linux");
#endif
  std::stop_source stop;
  const auto watch = [&](std::size_t done, std::size_t total) {
    for (const auto& file : files()) CHECK(file.extension() == ".part");  // this is what a kill would leave
    if (done > total / 4 * 3) stop.request_stop();
  };
  CHECK_REFUSED(Cancelled, "cancelled",
                load_tiny(folder.path(), {.experts = streamed(stream), .progress = watch, .stop = stop.get_token()}));
  CHECK(files().empty());
}
