#pragma once

// LSTM and GRU cells, and dropout masks cached across time steps. See docs/rnn.md.

#include "trainkern/rnn/arguments.hpp"
#include "trainkern/rnn/gru.hpp"
#include "trainkern/rnn/lstm.hpp"
#include "trainkern/rnn/mask_cache.hpp"
#include "trainkern/rnn/tape.hpp"
