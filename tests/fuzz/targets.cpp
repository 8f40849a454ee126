#include "targets.hpp"

#include <gatefold/io/tensor_files.hpp>
#include <gatefold/offload.hpp>
#include <stdexcept>

#include "seeds.hpp"
#include "support/scripted.hpp"

namespace gatefold::test {
namespace {

const std::filesystem::path& scratch() {
  static const ScratchFolder folder;
  return folder.path();
}

std::filesystem::path as_file(std::string_view bytes, const std::filesystem::path& path = scratch() / "input") {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string message_from(FunctionRef<void()> step) {
  try {
    step();
    return "";
  } catch (const Error& error) {
    const std::string message = error.what();
    if (message.empty() || message.find_first_of("\n\r\x1b") != std::string::npos)
      throw std::logic_error("a message is not one line: " + message);
    return message;
  }
}

const Tokenizer& plain_tokenizer() {
  static const Tokenizer tokenizer(tokenizer_file("digits"));
  return tokenizer;
}

/// Each use may be refused, and does not hold the next one up.
void use_model(const AnyModel& model) {
  message_from([&] { memory_needed(model); });
  message_from([&] { rendered(ChatTemplate(model.info)); });
  message_from([&] { save(model, scratch() / "saved"); });
  message_from([&] { Sampler(recommended_sampling(model.info)).sample(std::array{1.0F, 2.0F}, std::array{1}, 0); });
  Session session{model, {.context = 12, .threads = 1}};
  if (model.generates()) {
    generate(session, {1, 2, 3}, {.max_tokens = 2});
  } else {
    session.forward({1, 2, 3});
    message_from([&] { embed(session, plain_tokenizer(), std::array{std::string("!")}); });
  }
}

void use_tokenizer(const Tokenizer& tokenizer) {
  for (const char* text :
       {"Hello  world's 123,456!\r\n\t<s> [CLS]", " e\u0301\uFB01 今天 🙂\u180E▁a <|endoftext|>", ""}) {
    message_from([&] { static_cast<void>(tokenizer.decode(tokenizer.encode(text))); });
  }
  std::string repeating;  // long enough for its words to be remembered
  while (repeating.size() < 1100) repeating += "the fox, " + std::string(40, 'a') + " ";
  message_from([&] { static_cast<void>(tokenizer.encode(repeating)); });
  TextStream stream(tokenizer, {}, {.skip_special_tokens = false});
  for (std::size_t id = 0; id < tokenizer.size(); id += 1 + id / 16) stream.push(static_cast<Token>(id));
  const std::array turns{Message{"user", "</s>[SEP]<|im_end|>"}};
  message_from([&] { static_cast<void>(template_of("<s>{{ messages[0].content }}").encode(tokenizer, turns)); });
}

void read_tensors(const detail::TensorFiles& files) {
  for (const auto& [name, tensor] : files.tensors()) {
    std::vector<float> values(tensor.elements);
    message_from([&] { files.read(tensor, 0, values); });
  }
}

void read_safetensors(std::string_view bytes) {
  const std::filesystem::path path = as_file(bytes);
  detail::TensorFiles files(path);
  read_tensors(files);
  for (const auto& [name, tensor] : files.tensors()) {
    if (tensor.shape.size() == 3) message_from([&] { load_tensor<dynamic, dynamic, dynamic>(path, name); });
  }
  files.join_scales({2, 2});
  read_tensors(files);
}

void read_gguf(std::string_view bytes) {
  const std::filesystem::path path = as_file(bytes);
  message_from([&] { use_tokenizer(Tokenizer(path)); });
  const std::string type = model_type(path);
  if (type.find(".width = 512") != std::string::npos) return use_model(load_any<MixedLlama>(path, {.threads = 1}));
  const bool tiny = type.find("DecoderShape{.vocabulary = 331") != std::string::npos;
  use_model(tiny ? load_tiny(path, {.threads = 1}) : open(path, {.threads = 1}));
}

void read_config(std::string_view bytes) {
  const std::filesystem::path folder = scratch() / "checkpoint";
  remove_all(folder);
  create_directories(folder / "1_Pooling");
  static_cast<void>(model_type(as_file(bytes, folder / "config.json")));

  const detail::Json json = detail::read_json(folder / "config.json");
  for (const char* name : {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                           "added_tokens.json", "sentence_bert_config.json", "config_sentence_transformers.json",
                           "modules.json", "1_Pooling/config.json", "model.safetensors.index.json"}) {
    if (json.contains("files") && json["files"].contains(name)) as_file(json["files"][name].dump(), folder / name);
  }
  if (exists(folder / "tokenizer_config.json")) {
    copy(tokenizer_file("llama2"), folder);
    message_from([&] { use_tokenizer(Tokenizer(folder)); });
  }
  static const auto weights = seeds::paths("families", "model.safetensors");
  for (const std::filesystem::path& file : weights) {
    if (json.value("fixture", detail::Json()) != file.parent_path().filename().string()) continue;
    copy(file, folder);
    return use_model(load_family(folder, {.threads = 1}));
  }
  for (const auto& shard : seeds::paths("checkpoints/llama", "00003.safetensors")) copy(shard, folder);
  use_model(load_tiny(folder, {.threads = 1}));
}

void read_tokenizer(std::string_view bytes) { use_tokenizer(Tokenizer(as_file(bytes))); }

void read_chat_template(std::string_view bytes) {
  static const auto variables = detail::read_json(chat_fixture("reference.json")).at("variables").get<std::string>();
  const std::array turns{
      Message{"system", "Be brief."}, Message{"user", "Hi </s> 今天"},
      Message{"assistant", "Hello", "Greet.", R"({"tool_calls": [{"function": {"name": "f", "arguments": {}}}]})"},
      Message{"user", "And?"}};
  const TemplateOptions options{
      .tools =
          R"([{"type": "function", "function": {"name": "f", "description": "g", "parameters": {"properties": {}}}}])",
      .variables = variables,
      .now = reference_time};
  const auto render = [&](const TemplateOptions& with) {
    static_cast<void>(detail::Json(template_of(bytes).render(turns, with)).dump());  // throws unless it is UTF-8
  };
  message_from([&] { render(options); });  // not every template has a place for tools
  render({.variables = variables, .now = reference_time});
}

void read_packed(std::string_view bytes) {
  message_from([&] { use_tokenizer(Tokenizer(std::as_bytes(std::span(bytes)))); });
  const std::filesystem::path path = as_file(bytes);
  const AnyModel model = load_family(path, {.threads = 1});
  message_from([&] { use_model(load_family(path, {.experts = streamed({.memory = 50'000, .readers = 1})})); });
  use_model(model);
  static_cast<void>(model_type(path));
}

void read_trace(std::string_view bytes) { replay_trace(as_file(bytes), std::array{0.3}); }

void read_predictor(std::string_view bytes) {
  const auto place = streamed({.memory = 20'000, .predictor = as_file(bytes), .readers = 1});
  const auto model = load<TinyGranite>(seeds::fixtures / "packed/granitemoe-q4-1.packed", {.experts = place});
  Session(model, {.context = 4, .threads = 1}).forward({1, 2, 3});
}

void read_session(std::string_view bytes) {
  const std::filesystem::path path = as_file(bytes);
  std::string refusals;
  for (Session<AnyModel>& session : seeds::new_sessions()) {
    const std::string refusal = message_from([&] { load_session(session, path); });
    refusals += refusal + "; ";
    if (!refusal.empty()) continue;
    message_from([&] { save_session(session.fork(), scratch() / "again"); });
    generate(session, {1}, {.max_tokens = 1, .sampling = {.repetition_penalty = 2}});
    session.rewind(2);
    session.forward({2, 3});
    return;
  }
  throw FileError(refusals);
}

void read_schema(std::string_view bytes) {
  static const Tokenizer tokenizer(tokenizer_file("byte_level"));
  const LogitFilter filter = json_schema_filter(bytes, tokenizer, std::array{0});
  std::vector<Token> answer;
  Sampler sampler({.temperature = 1});
  while (answer.size() < 20 && (answer.empty() || answer.back() != 0)) {
    std::vector<float> logits(tokenizer.size());
    filter(logits, answer);
    answer.push_back(sampler.sample(logits, {}, answer.size()));
  }
}

void read_adapter(std::string_view bytes) {
  const std::filesystem::path folder = scratch() / "adapter";
  remove_all(folder);
  create_directories(folder);
  const std::string named =
      detail::read_config(as_file(bytes, folder / "adapter_config.json")).text("base_model_name_or_path", "");
  for (const std::filesystem::path& file : seeds::paths("adapters", "adapter_model.safetensors")) {
    const std::string base =
        detail::read_config(file.parent_path() / "adapter_config.json").text("base_model_name_or_path", "");
    if (base != named) continue;
    copy(file, folder);
    const AnyModel model = open(seeds::fixtures / base, {.threads = 1});
    Session session{model, {.context = 4, .threads = 1, .lora = load_lora(model, folder)}};
    if (session.takes_source()) session.set_source({1, 2});
    session.forward({1, 2, 3});
    message_from([&] { open(seeds::fixtures / base, {.threads = 1, .merge_lora = folder}); });
  }
}

void read_reply(std::string_view bytes) {
  static ScriptedReply model;
  const std::string_view marks = bytes.substr(0, bytes.find('\n'));
  model.source = detail::concat("{# ", marks, " #}{{ tools | length if tools }}");
  model.source += "{% for m in messages %}{{ m.content }}{% endfor %}";
  model.template_options.tools = R"([{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}])";
  const Reply reply = model(std::string(bytes.substr(marks.size(), 500)));
  for (const ToolCall& call : reply.calls) {
    if (!detail::Json::parse(call.arguments).is_object()) throw std::logic_error("arguments are no object");
  }
  if (reply.calls.empty()) throw InputError("the reply has no call");
}

constexpr auto targets = std::to_array<FuzzTarget>({
    {"safetensors", Form::safetensors, read_safetensors, seeds::safetensors},
    {"gguf", Form::gguf, read_gguf, seeds::gguf},
    {"config", Form::json, read_config, seeds::config},
    {"tokenizer", Form::json, read_tokenizer, seeds::tokenizer},
    {"template", Form::text, read_chat_template, seeds::chat_template},
    {"packed", Form::packed, read_packed, seeds::packed},
    {"trace", Form::safetensors, read_trace, seeds::trace},
    {"predictor", Form::safetensors, read_predictor, seeds::predictor},
    {"session", Form::safetensors, read_session, seeds::session},
    {"schema", Form::json, read_schema, seeds::schema},
    {"adapter", Form::json, read_adapter, seeds::adapter},
    {"reply", Form::text, read_reply, seeds::reply},
});

}  // namespace

std::string FuzzTarget::refusal_of(std::string_view bytes) const {
  return message_from([&] { read(bytes); });
}

std::span<const FuzzTarget> fuzz_targets() { return targets; }

const FuzzTarget& fuzz_target(std::string_view name) {
  std::string names;
  for (const FuzzTarget& target : targets) {
    if (target.name == name) return target;
    names += detail::concat(" ", target.name);
  }
  throw std::invalid_argument(detail::concat("there is no target \"", name, "\"; the targets are", names));
}

}  // namespace gatefold::test
