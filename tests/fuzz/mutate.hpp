// Changes a file within its format, and repairs the lengths and sums that would hide the change from its reader.
#pragma once

#include <algorithm>
#include <cstring>
#include <gatefold/core/digest.hpp>
#include <gatefold/core/memory.hpp>
#include <gatefold/io/checksum.hpp>
#include <gatefold/io/safetensors_header.hpp>
#include <map>

#include "mutate_json.hpp"
#include "targets.hpp"

namespace gatefold::test {

class Mutator : public JsonMutator {
  using Json = detail::Json;

 public:
  explicit Mutator(Form form) : form_(form) {}

  void learn_from(const std::string& file) {
    if (has_json()) learn(split(file).header);
  }

  void mutate_file(std::string& file) {
    if (form_ == Form::text || below(10) == 0) return mutate_bytes(file, 256);
    if (form_ == Form::gguf) return mutate_gguf(file);
    try {
      Parts parts = split(file);
      if (!parts.data.empty() && below(8) == 0) {
        overwrite(parts.data, below(parts.data.size()));
      } else {
        for (std::size_t left = 1 + below(2); left > 0; --left) mutate(parts.header);
      }
      if (form_ == Form::safetensors && below(4) != 0) repair(parts);
      file = join(parts);
    } catch (const std::exception&) {  // it is too broken to take apart
      mutate_bytes(file, 256);
    }
  }

 private:
  struct Parts {
    Json header;
    std::string data;
    std::string checksums{};  // of a packed file
  };

  [[nodiscard]] bool has_json() const { return form_ != Form::text && form_ != Form::gguf; }

  static std::uint64_t number_at(const std::string& file, std::size_t at) {
    std::uint64_t number = 0;
    file.copy(reinterpret_cast<char*>(&number), sizeof number, at);
    return number;
  }

  static std::string bytes_of(std::uint64_t number) { return {reinterpret_cast<const char*>(&number), sizeof number}; }

  [[nodiscard]] Parts split(const std::string& file) const {
    if (form_ == Form::json) return {Json::parse(file), ""};
    const std::size_t start = form_ == Form::packed ? 24 : 8;
    const std::uint64_t length = number_at(file, start - 8);
    Json header = Json::parse(file.substr(start, length));
    if (form_ != Form::packed) return {std::move(header), file.substr(start + length)};
    const std::string checksums = file.substr(start + length, 8 * header.value("checksums", std::size_t{0}));
    return {std::move(header), file.substr(detail::round_up(start + length + checksums.size(), 4096)), checksums};
  }

  /// Half of the packed files become version 1, in which changed data get past the checksums.
  [[nodiscard]] std::string join(const Parts& parts) {
    std::string text = text_of(parts.header);
    if (form_ == Form::json) return text;
    text.insert(0, bytes_of(text.size()));
    if (form_ != Form::packed) return text + parts.data;
    const bool checked = !parts.checksums.empty() && below(2) == 0;
    text.insert(0, "GATEFOLD" + bytes_of(checked ? 2 : 1));
    if (checked) text += bytes_of(detail::checksum_of(std::as_bytes(std::span(text)))) + parts.checksums.substr(8);
    text.resize(detail::round_up(text.size(), 4096));
    return text + parts.data;
  }

  static std::vector<std::size_t> sizes(const Json& list) {
    std::vector<std::size_t> all;
    for (const Json& size : list) all.push_back(size.is_number_unsigned() ? size.get<std::size_t>() : 0);
    return all;
  }

  /// Gives each tensor as many bytes as its shape asks for, and a saved session its checksum.
  static void repair(Parts& parts) {
    std::map<std::string, std::string> tensors;
    std::string data;
    for (auto& [name, entry] : parts.header.get_ref<Json::object_t&>()) {
      if (name == detail::safetensors::metadata_key) continue;
      const auto* type = detail::safetensors::find_dtype(entry.at("dtype").get<std::string>());
      const auto elements = detail::count_elements(sizes(entry.at("shape"))).value_or(0);
      const auto range = sizes(entry.at("data_offsets"));
      std::string& own = tensors[name] =
          parts.data.substr(std::min(range.at(0), parts.data.size()), range.at(1) - range[0]);
      if (type != nullptr && elements < 100'000) own.resize(elements * type->bits / 8);
      entry["data_offsets"] = {data.size(), data.size() + own.size()};
      data += own;
    }
    parts.data = data;
    Json& metadata = parts.header[detail::safetensors::metadata_key];
    if (metadata.contains("checksum")) metadata["checksum"] = session_checksum(metadata, tensors);
  }

  static std::string session_checksum(const Json& metadata, std::map<std::string, std::string>& tensors) {
    detail::Digest digest;
    for (const char* key : {"position", "written", "source_rows"})
      digest.add(std::stoull(metadata.at(key).get<std::string>()));
    digest.add(tensors["tokens"]);
    for (const char* mask : {"attention_mask", "source_mask"}) {
      std::string low_bytes;
      for (std::size_t at = 0; at < tensors[mask].size(); at += 4) low_bytes += tensors[mask][at];
      digest.add(low_bytes);
    }
    for (int cache = 0; tensors.contains(detail::concat("cache.", cache)); ++cache)
      digest.add(tensors[detail::concat("cache.", cache)]);
    return digest.text();
  }

  /// With an extreme integer or float of 32 bits, or a neighbour of what stands there.
  void overwrite(std::string& bytes, std::size_t at) {
    if (at + 4 > bytes.size()) return;
    const auto old = static_cast<std::uint32_t>(number_at(bytes, at));
    const auto values =
        std::to_array<std::uint32_t>({old + 1, old - 1, old * 2, old / 2, static_cast<std::uint32_t>(below(42)), 0,
                                      0x7fffffff, 0xffffffff, 0x7f800000, 0x7f7fffff, 0xbf800000});
    std::memcpy(&bytes[at], &values.at(below(values.size())), 4);
  }

  /// At a key or a tensor's name, which has a dot and its length before it. No byte moves, so the data stay aligned.
  void mutate_gguf(std::string& file) {
    std::vector<std::size_t> names;
    for (std::size_t at = 24; at + 100 < std::min<std::size_t>(file.size(), 30'000); ++at) {
      if (file[at + 7] != 0 || file[at + 8] < 'a') continue;
      const std::uint64_t length = number_at(file, at);
      if (length < 64 && file.find('.', at + 8) < at + 8 + length) names.push_back(at);
    }
    if (names.empty()) return mutate_bytes(file, 256);
    const std::size_t name = names[below(names.size())];
    const std::size_t end = name + 8 + number_at(file, name);
    if (below(4) != 0) return overwrite(file, end + (below(2) == 0 ? 4 : 4 * below(9)));
    const std::size_t first = below(2) == 0 ? name + 8 : end + below(2000);
    if (first + 24 > file.size()) return;
    std::string window = file.substr(first, 1 + below(24));
    mutate_bytes(window, 0);
    file.replace(first, window.size(), window);
  }

  Form form_;
};

}  // namespace gatefold::test
