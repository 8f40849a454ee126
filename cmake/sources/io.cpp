// The part of gatefold_add_library that compiles what <gatefold/io.hpp> and <gatefold/offload.hpp> then only declare.
#undef GATEFOLD_COMPILED_IO
#include <gatefold/offload.hpp>

namespace gatefold::detail {

using Path = std::filesystem::path;

template void read_tensor(const Path&, std::string_view, std::span<std::size_t>, FunctionRef<std::span<float>()>);
template void write_tensor(const Path&, std::string_view, std::span<const std::size_t>, std::span<const float>);
template void read_weights(const Inventory&, const Path&, const LoadOptions&);
template void write_weights(const Inventory&, const Path&, const SaveOptions&, std::span<const Placement>, const Path&);
template Loaded load_checkpoint(const Path&, std::span<const Candidate>, const LoadOptions&, bool);
template void load_bytes(std::span<const std::byte>, const Candidate&, const LoadOptions&);
template void write_packed(const Inventory&, const ModelInfo&, const Path&, const PackOptions&);
template void write_session(const Runner<>&, const Path&);
template void read_session(Runner<>&, const Path&);
template std::vector<Path> list_checkpoint_files(const Path&);
template std::string checkpoint_type(const Path&);
template void save_model(const Program&, const ModelInfo&, const Path&, const SaveOptions&);

template struct Streaming<>;
template void write_trace(const Program&, std::span<const std::vector<Token>>, const Path&, const TraceOptions&);
template std::vector<MissRates> replay_file(const Path&, std::span<const double>);

}  // namespace gatefold::detail
