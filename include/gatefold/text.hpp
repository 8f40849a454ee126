// The tokenizer, sampling, generation, chat, embeddings and reranking. Needs PCRE2 and utf8proc.
#pragma once

#include "core/begin_headers.inc"
//
#include "io.hpp"
#include "text/chat.hpp"
#include "text/classify.hpp"
#include "text/embed.hpp"
#include "text/engine.hpp"
#include "text/filters.hpp"
#include "text/generate.hpp"
#include "text/generate_many.hpp"
#include "text/model_drafter.hpp"
#include "text/reply_many.hpp"
#include "text/sampling.hpp"
#include "text/tokenizer.hpp"
//
#include "core/end_headers.inc"
