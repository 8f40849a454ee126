// Saves what a session holds of its sequence, and restores it.
#pragma once

#include <filesystem>

#include "../runtime/session.hpp"

namespace gatefold {
namespace detail {

void write_session(const Runner& runner, const std::filesystem::path& path);
void read_session(Runner& runner, const std::filesystem::path& path);

}  // namespace detail

/// Writes the session's positions, tokens and the state of all its layers as one file, whole or not at all. Throws
/// `FileError`.
template <Runnable Model>
void save_session(const Session<Model>& session, const std::filesystem::path& path) {
  detail::write_session(session.runner(), path);
}

/// Makes the session continue the saved sequence in place of its own, with the same bits. Throws `MismatchError` for
/// another model, cache format, `top_k` or masks, `ContextFullError`, `FileError`, or `UnsupportedError` for a later
/// version. The session is then unchanged.
template <Runnable Model>
void load_session(Session<Model>& session, const std::filesystem::path& path) {
  detail::read_session(session.runner(), path);
}

}  // namespace gatefold

#ifndef GATEFOLD_COMPILED_IO
#include "save_session-inl.hpp"
#endif
