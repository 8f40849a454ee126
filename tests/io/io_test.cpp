// File formats: safetensors files and folders, JSON, and atomic writing.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <gatefold/io/atomic_file.hpp>
#include <gatefold/io/json.hpp>
#include <gatefold/io/safetensors_writer.hpp>
#include <gatefold/io/tensor_files.hpp>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "../support/full_disk.hpp"
#include "../support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::detail;

namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using test::ScratchFolder;
using Floats = std::vector<float>;
using Sizes = std::vector<std::size_t>;
using Words = std::initializer_list<std::string_view>;

void put(const fs::path& path, std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }

/// A safetensors file, put together without the writer.
std::string packed(std::string_view header, std::string_view data) {
  std::string bytes;
  for (unsigned i = 0; i < 8; ++i) bytes += static_cast<char>(std::uint64_t{header.size()} >> (8 * i) & 0xffU);
  return concat(bytes, header, data);
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return concat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}");
}

/// A file with one f32 scalar, 1.0.
std::string scalar_file(std::string_view name) {
  return packed("{" + entry(name, "F32", "[]", "[0,4]") + "}", "\0\0\x80\x3f"sv);
}

Floats values_of(const TensorFiles& files, std::string_view name) {
  const StoredTensor& tensor = files.tensors().at(std::string(name));
  Floats values(tensor.elements);
  files.read(tensor, 0, values);
  return values;
}

/// Small whole numbers, which every element type holds exactly.
Floats ramp(std::size_t count) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 251) - 125.0F;
  return values;
}

std::ptrdiff_t entries_in(const ScratchFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

template <class E>
void check_error(const std::function<void()>& action, Words words) {
  std::string message;
  try {
    action();
  } catch (const E& error) {
    message = error.what();
  }
  CAPTURE(message);
  CHECK(message.find('\n') == std::string::npos);
  CHECK(message.size() < 1000);
  for (const std::string_view word : words) CHECK_MESSAGE(message.find(word) != std::string::npos, std::string(word));
}

void check_unopened(const fs::path& path, Words words) {
  check_error<FileError>([&] { TensorFiles{path}; }, words);
}

void check_refused(std::string_view bytes, Words words) {
  const ScratchFolder folder;
  put(folder.path() / "bad.safetensors", bytes);
  check_unopened(folder.path() / "bad.safetensors", words);
  check_unopened(folder.path() / "bad.safetensors", {"bad.safetensors"});
}

void check_entries_refused(const std::string& entries, std::size_t data_bytes, Words words) {
  check_refused(packed("{" + entries + "}", std::string(data_bytes, '\0')), words);
}

TEST_CASE("each float type is read from its bit patterns, aligned or not") {
  const ScratchFolder folder;
  const std::string header =
      concat(R"({"__metadata__":{"a":"b"},)", entry("flag", "BOOL", "[1]", "[0,1]"), ",",
             entry("single", "F32", "[1,2]", "[1,9]"), ",", entry("half", "F16", "[3]", "[9,15]"), ",",
             entry("brain", "BF16", "[2]", "[15,19]"), ",", entry("none", "F32", "[0,7]", "[9,9]"), "}");
  for (const char* padding : {"", " ", "  ", "   "}) {
    put(folder.path() / "model.safetensors", packed(header + padding,
                                                    "\1"
                                                    "\0\0\x80\x3f\0\0\x20\xc0"
                                                    "\0\x3c\xff\xfb\1\0"
                                                    "\x80\x3f\x49\xc0"sv));
    const TensorFiles files(folder.path());
    CHECK(files.tensors().size() == 5);
    CHECK(files.find("absent") == nullptr);
    CHECK(files.find("single")->shape == Sizes{1, 2});
    CHECK(values_of(files, "single") == Floats{1.0F, -2.5F});
    CHECK(values_of(files, "half") == Floats{1.0F, -65504.0F, 0x1p-24F});
    CHECK(values_of(files, "brain") == Floats{1.0F, -3.140625F});
    CHECK(values_of(files, "none").empty());
  }
}

TEST_CASE("other types are listed, and refused by name when read") {
  const ScratchFolder folder;
  put(folder.path() / "model.safetensors",
      packed(concat("{", entry("ids", "I64", "[1]", "[0,8]"), ",", entry("new", "F3", "[8]", "[8,11]"), "}"),
             "12345678abc"));
  const TensorFiles files(folder.path());
  CHECK(files.find("ids")->element == Element::other);
  check_error<UnsupportedError>([&] { values_of(files, "ids"); }, {"model.safetensors", "ids", "I64"});
  check_error<UnsupportedError>([&] { values_of(files, "new"); }, {"new", "F3"});
}

TEST_CASE("a file cut at any byte is refused") {
  const std::string whole = scalar_file("w");
  for (std::size_t size = 0; size < whole.size(); ++size) check_refused(whole.substr(0, size), {"cut short"});
}

TEST_CASE("what is no safetensors file is refused") {
  check_refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", {"Git LFS"});
  check_refused("<!DOCTYPE html><html></html>", {"not a safetensors file"});
  check_refused("\x01\xe1\xf5\x05\0\0\0\0{}"sv, {"100000001", "limit"});
  check_refused(packed("[]", ""), {"header", "array"});
  check_refused(packed("{}\0junk"sv, ""), {"header", "zero bytes"});
  check_refused(packed("{\"\xff\":1}", ""), {"header", "not valid JSON"});
  check_refused(packed("{\"" + std::string(100'000, 'a'), ""), {"header", "not valid JSON"});
  check_unopened("no/such/file.safetensors", {"no/such/file.safetensors"});
}

TEST_CASE("a malformed entry is refused by name") {
  check_entries_refused(R"("w":3)", 0, {"tensor w", "no dtype"});
  check_entries_refused(R"("two\nlines":{"dtype":7})", 0, {"two?lines", "dtype 7"});
  check_entries_refused(R"("w":{"dtype":"F32","shape":[]})", 0, {"tensor w", "no data_offsets"});
  for (const char* shape : {"[-1]", "[1.0]", "1", "[[1]]", "null"}) {
    check_entries_refused(entry("w", "F32", shape, "[0,4]"), 4, {"tensor w", shape});
  }
  for (const char* offsets : {"[4,0]", "[0]", "[0,4,8]", "[-4,0]", "[18446744073709551611,18446744073709551615]"}) {
    check_entries_refused(entry("w", "F32", "[1]", offsets), 4, {"tensor w", offsets});
  }
  check_entries_refused(entry("w", "F32", "[4294967296,4294967296]", "[0,0]"), 0, {"tensor w", "overflows"});
  check_entries_refused(entry("w", "F32", "[4611686018427387905]", "[0,4]"), 4, {"tensor w", "overflows"});
  check_entries_refused(entry("w", "F32", Json(Sizes(33, 1)).dump(), "[0,4]"), 4, {"limit of 32 axes"});
  check_entries_refused(entry("w", "BF16", "[2,3]", "[0,24]"), 24, {"tensor w", "24 bytes", "expected 12"});
  check_entries_refused(entry("w", "F4", "[3]", "[0,1]"), 1, {"tensor w", "12 bits"});
}

TEST_CASE("tensors must cover the data exactly once") {
  const std::string first = entry("a", "F32", "[2]", "[0,8]") + ",";
  check_entries_refused(first + entry("b", "F32", "[2]", "[4,12]"), 12, {"tensor b overlaps tensor a"});
  check_entries_refused(first + entry("b", "F32", "[2]", "[12,20]"), 20, {"tensor b", "gap"});
  check_entries_refused(first + entry("a", "F32", "[2]", "[8,16]"), 16, {"tensor a", "gap"});
  check_entries_refused(first + entry("b", "F32", "[2]", "[8,16]"), 15, {"tensor b", "cut short"});
  check_entries_refused(first + entry("b", "F32", "[2]", "[8,16]"), 17, {"tensors end at"});
}

TEST_CASE("deep JSON is refused, and brackets in strings do not count") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "config.json";
  const std::string deep = R"({"a\\":)" + std::string(500'000, '[') + std::string(500'000, ']') + "}";
  put(path, deep);
  check_error<FileError>([&] { read_json(path); }, {"config.json", "nests"});
  check_refused(packed(deep, ""), {"nests"});
  put(path, R"({"a":"\")" + std::string(100, '[') + "\"}");
  CHECK(read_json(path).at("a").get<std::string>().size() == 101);
}

TEST_CASE("JSON is read as Windows editors save it") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "config.json";
  put(path, "\xef\xbb\xbf{\r\n\"a\": 1\r\n}\r\n");
  CHECK(read_json(path).at("a").get<int>() == 1);
  put(path, "\xff\xfe{\0}\0"sv);
  check_error<FileError>([&] { read_json(path); }, {"config.json", "UTF-8"});
}

TEST_CASE("a folder without safetensors says what it has") {
  const ScratchFolder folder;
  check_unopened(folder.path(), {"neither model.safetensors"});
  put(folder.path() / "pytorch_model.bin", "PK");
  check_error<UnsupportedError>([&] { TensorFiles{folder.path()}; }, {"pytorch_model.bin", "save_pretrained"});
}

TEST_CASE("shards come from the index") {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path() / u8"my 模型";
  fs::create_directory(folder);
  put(folder / u8"一.safetensors", scalar_file("a"));
  put(folder / "stale.safetensors", scalar_file("c"));
  put(scratch.path() / "blob", scalar_file("b"));
  const auto place_b = [&](const Json& shard) {
    put(folder / "model.safetensors.index.json", R"({"weight_map":{"a":"一.safetensors","b":)" + shard.dump() + "}}");
  };

  SUBCASE("through the links of the Hugging Face cache") {
#ifdef _WIN32
    MESSAGE("SKIPPED: making a link takes a privilege on Windows");
    return;
#endif
    fs::create_symlink("../blob", folder / "two.safetensors");
    place_b("two.safetensors");
    const TensorFiles files(folder);
    CHECK(files.tensors().size() == 2);
    CHECK(values_of(files, "a") == Floats{1.0F});
    CHECK(values_of(files, "b") == Floats{1.0F});
  }
  SUBCASE("never by a name that leaves the folder") {
    for (const Json& name : Json::array({"../blob", "x/../../blob", shown(scratch.path() / "blob"), "", 3})) {
      place_b(name);
      check_unopened(folder, {"index.json", "tensor b", "inside the folder"});
    }
  }
  SUBCASE("and must be there") {
    place_b("lost.safetensors");
    check_unopened(folder, {"lost.safetensors"});
  }
  SUBCASE("and bring what they hold, whatever it says of them") {
    place_b("stale.safetensors");
    CHECK(TensorFiles(folder).find("c") != nullptr);
  }
  SUBCASE("but no tensor twice") {
    put(folder / "twin.safetensors", scalar_file("a"));
    place_b("twin.safetensors");
    check_unopened(folder, {"twin.safetensors", "tensor a is in 一.safetensors too"});
  }
  SUBCASE("which must have a map") {
    put(folder / "model.safetensors.index.json", R"({"weight_map":[]})");
    check_unopened(folder, {"index.json", "weight_map"});
  }
  SUBCASE("unless there is a whole file") {
    place_b("lost.safetensors");
    put(folder / "model.safetensors", scalar_file("whole"));
    CHECK(TensorFiles(folder).find("whole") != nullptr);
  }
}

TEST_CASE("shards that transformers wrote are read") {
  const TensorFiles files(fs::path(GATEFOLD_FIXTURES) / "checkpoints/llama");
  const StoredTensor& embedding = files.tensors().at("model.embed_tokens.weight");
  CHECK(embedding.element == Element::bf16);
  CHECK(embedding.shape == Sizes{331, 72});
  CHECK(embedding.file != files.tensors().at("lm_head.weight").file);
  // The fixture is drawn with deviation 1/4; 5% is five standard errors of the mean square of 23,832 values.
  float squares = 0;
  for (const float value : values_of(files, embedding.name)) squares += value * value;
  CHECK(std::abs(16 * squares / (331 * 72) - 1) < 0.05F);
}

TEST_CASE("written values come back, in any pieces and on several threads") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "out.safetensors";
  constexpr std::size_t count = 70'001;
  const Floats all = ramp(3 * count);
  SafetensorsWriter writer(path, {{"z", Element::bf16, {count}},
                                  {"empty", Element::f32, {0}},
                                  {"y", Element::f32, {1, count}},
                                  {"x", Element::f16, {count, 1}}});
  writer.append(std::span(all).first(5));
  writer.append(std::span(all).subspan(5));
  writer.commit();

  const TensorFiles files(path);
  Floats back(all.size());
  {
    std::vector<std::jthread> threads;
    std::size_t start = 0;
    for (const char* name : {"z", "y", "x"}) {
      threads.emplace_back([&, name, out = std::span(back).subspan(start, count)] {
        for (std::size_t first = 0, size = 0; first < count; first += size) {
          size = std::min(size + 1, count - first);
          files.read(*files.find(name), first, out.subspan(first, size));
        }
      });
      start += count;
    }
  }
  CHECK(back == all);

  std::array<float, 2> two{};
  check_error<InputError>([&] { files.read(*files.find("x"), count - 1, two); }, {"tensor x", "70001"});
  check_error<InputError>([&] { files.read(*files.find("x"), SIZE_MAX, two); }, {"tensor x"});
  fs::resize_file(path, 1000);
  check_error<FileError>([&] { files.read(*files.find("x"), 0, two); }, {"out.safetensors", "tensor x"});
  files.read(*files.find("z"), 0, two);
  CHECK(two[1] == all[1]);
}

TEST_CASE("the writer's bytes follow the format") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "out.safetensors";
  SafetensorsWriter writer(path, {{"w", Element::bf16, {2}}}, {{"by", "me"}});
  writer.append(Floats{1.0F, -3.135F});
  writer.commit();
  CHECK(read_file(path) ==
        packed(R"({"__metadata__":{"by":"me","format":"pt"},"w":{"data_offsets":[0,4],"dtype":"BF16","shape":[2]}})",
               "\x80\x3f\x49\xc0"));
}

TEST_CASE("a misused writer leaves no file") {
  const ScratchFolder folder;
  const auto write = [&](const std::vector<TensorSpec>& specs, std::size_t values, Words words) {
    check_error<InputError>(
        [&] {
          SafetensorsWriter writer(folder.path() / "out.safetensors", specs);
          writer.append(ramp(values));
          writer.commit();
        },
        words);
    CHECK(entries_in(folder) == 0);
  };
  write({{"w", Element::f32, {2, 3}}}, 5, {"tensor w", "got 5", "expected 6"});
  write({{"w", Element::f32, {2, 3}}}, 8, {"2 values too many"});
  write({{"w", Element::f32, {}}, {"w", Element::f32, {}}}, 2, {"tensor w", "taken"});
  write({{"__metadata__", Element::f32, {}}}, 1, {"taken"});
  write({{"w", Element::other, {}}}, 1, {"tensor w", "element type"});
  write({{"w", Element::f32, {SIZE_MAX, 2}}}, 1, {"tensor w", "too large"});
  write({{"\xff", Element::f32, {}}}, 1, {"UTF-8"});
}

TEST_CASE("an atomic file replaces its target only at commit") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "note";
  put(path, "old");
  AtomicFile(path).write("dropped");
  CHECK(entries_in(folder) == 1);

  AtomicFile file(path);
  file.write("new");
  CHECK(read_file(path) == "old");
  file.commit();
  CHECK(read_file(path) == "new");
  CHECK(entries_in(folder) == 1);

  check_error<FileError>([&] { AtomicFile{folder.path() / "absent/note"}; }, {"absent/note", "cannot be written"});
  check_error<FileError>([&] { AtomicFile{folder.path()}; }, {"not a regular file"});
}

#if __has_include(<sys/resource.h>)
TEST_CASE("a full disk keeps the old file, whether it shows at a write or at commit") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "note";
  put(path, "old");
  for (const std::size_t size : {200U, 1'000'000U}) {
    check_error<FileError>(
        [&] {
          const test::FullDisk full(100);
          AtomicFile file(path);
          file.write(std::string(size, 'x'));
          file.commit();
        },
        {"note", "cannot be written"});
    CHECK(read_file(path) == "old");
    CHECK(entries_in(folder) == 1);
  }
}
#endif

}  // namespace
