#pragma once

class Trainer;

/// What mixed_flags_side.cpp offers. It is compiled twice, with different -march.
struct Side {
  Trainer* (*make)();
  float (*step)(Trainer&);
  void (*destroy)(Trainer*);
};

extern const Side narrow, wide;
