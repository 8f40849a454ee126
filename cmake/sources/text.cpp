// The part of gatefold_add_library that compiles what <gatefold/text.hpp> then only declares.
#undef GATEFOLD_COMPILED_TEXT
#include <gatefold/text/chat.hpp>
#include <gatefold/text/embed.hpp>
#include <gatefold/text/json_schema.hpp>
#include <gatefold/text/sampling.hpp>
#include <gatefold/text/tokenizer.hpp>

namespace gatefold::detail {

template std::shared_ptr<const TextCodec> read_tokenizer(const std::filesystem::path&);
template std::shared_ptr<const TextCodec> unpack_tokenizer(std::span<const std::byte>);
template EmbedSettings embed_settings(const EmbedOptions&, const ModelInfo&, const Tokenizer&);
template EncodedText encode_to_embed(const Tokenizer&, const std::string&, const EmbedSettings&);
template Sampling read_sampling(const ModelInfo&, Sampling);
template std::size_t read_max_tokens(const ModelInfo&, std::size_t);
template std::vector<std::string> stop_strings_for(const ModelInfo&, std::vector<std::string>);
template TokenScores score_tokens(std::span<const float>, Token, std::size_t);
template ChatFormat read_chat_format(const std::string&, std::string_view, std::string_view);
template ChatFormat open_chat_format(const std::filesystem::path&, std::string_view);
template TypedText render_chat(const ChatFormat&, std::span<const Message>, const TemplateOptions&);
template Message turn_of(const Reply&, const Tokenizer&);
template LogitFilter compile_schema(std::string_view, const Tokenizer&, std::span<const Token>);

}  // namespace gatefold::detail
