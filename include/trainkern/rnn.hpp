#pragma once

// LSTM and GRU cells, cells from their equations, and dropout masks cached across time steps. See docs/rnn.md and
// docs/own_cells.md.

#include "trainkern/rnn/arguments.hpp"
#include "trainkern/rnn/cell.hpp"
#include "trainkern/rnn/cells/augru.hpp"
#include "trainkern/rnn/cells/layer_norm_gru.hpp"
#include "trainkern/rnn/cells/layer_norm_lstm.hpp"
#include "trainkern/rnn/cells/min_gru.hpp"
#include "trainkern/rnn/cells/projected_lstm.hpp"
#include "trainkern/rnn/cells/simple_rnn.hpp"
#include "trainkern/rnn/cells/slstm.hpp"
#include "trainkern/rnn/gru.hpp"
#include "trainkern/rnn/lstm.hpp"
#include "trainkern/rnn/mask_cache.hpp"
#include "trainkern/rnn/tape.hpp"
