// Incremental saves: what they write, and that no change of a row goes missing.

#include "chain.hpp"

#include <numeric>
#include <optional>

#include "sparse/bags.hpp"
#include "support/hash_tables.hpp"

namespace trainkern::test {
namespace {

struct Chain : WithScratch {
  /// The newest link's share of a whole save.
  [[nodiscard]] double share_of_last_link(const Module& model, const detail::SavedOptimizers& optimizer) const {
    EXPECT_TRUE(same_tensors(stored_snapshot(file), snapshot(model, optimizer)));
    const std::vector<std::filesystem::path> links = links_of(file);
    return static_cast<double>(file_size(links.back()) + file_size(file)) /
           static_cast<double>(file_size(links.front()));
  }

  /// step(ids) changes those rows of a table of 20,000.
  template <class Step>
  void expect_a_hundredth_to_cost_little(const Module& model, const detail::SavedOptimizers& optimizer,
                                         const Step& step) {
    Keys all(20'000), some;
    std::iota(all.begin(), all.end(), 0);
    for (std::int64_t id = 0; id < 20'000; id += 100) some.push_back(id);
    step(all);
    for (int time = 0; time < 3; ++time) {
      save(file, model, optimizer, incrementally);
      if (time > 0) {
        EXPECT_LT(share_of_last_link(model, optimizer), 0.03);
      }
      for (std::int64_t& id : some) ++id;
      step(some);
    }
  }
};

Matrix<float> ones_for(const Keys& ids, Index cols) { return Matrix<float>::Ones(std::ssize(ids), cols); }

TEST_F(Chain, AHundredthOfAPlainTableCostsUnderThreeHundredths) {
  Embedding<float> table(20'000, 4, SeedGenerator(1));
  Sgd sgd(table);
  expect_a_hundredth_to_cost_little(table, &sgd, [&](const Keys& ids) {
    clear_grads(table);
    table.backward(ids, ones_for(ids, 4));
    sgd.step();
  });
}

TEST_F(Chain, AHundredthOfFusedBagsCostsUnderThreeHundredths) {
  EmbeddingBagsLayer<float> bags({{.rows = 20'000, .cols = 4}}, SeedGenerator(1));
  Adam adam(bags);
  expect_a_hundredth_to_cost_little(bags, &adam, [&](const Keys& ids) {
    clear_grads(bags);
    bags.backward(ids, Keys{0, std::ssize(ids)}, ones_for({0}, 4));
    adam.step();
  });
}

TEST_F(Chain, AHundredthOfAHashTableCostsUnderThreeHundredthsWithItsCountsAndEvictions) {
  HashEmbeddingLayer<float> table(4, {.admit_after = 2, .admission_bytes = 1 << 20});
  Adam adam(table);
  std::int64_t new_key = 0;
  expect_a_hundredth_to_cost_little(table, &adam, [&](const Keys& keys) {
    Matrix<float> rows = ones_for(keys, 4);
    for (int sighting = 0; sighting < 2; ++sighting) table.forward(keys, rows);
    clear_grads(table);
    table.backward(keys, rows);
    adam.step();
    table.table().evict_to(table.table().size() - 100);
    Keys singles(keys.size() / 100);
    for (std::int64_t& key : singles) key = --new_key;
    table.forward(singles, rows.topRows(std::ssize(singles)));
  });
}

TEST_F(Chain, ASampledHeadWritesOnlyItsSampledRows) {
  SoftmaxHead<float> head(4, 20'000, SeedGenerator(1), {.use_bias = false});
  Adam adam(head);
  const Keys targets{1, 2}, sampled{5, 9, 700};
  const std::vector<float> offsets(20'000);
  const Matrix<float> x = ones_for(targets, 4);
  for (int time = 0; time < 2; ++time) {
    clear_grads(head);
    head.loss({.x = x, .targets = targets, .sampled = sampled, .offsets = offsets});
    adam.step();
    save(file, head, &adam, incrementally);
  }
  EXPECT_LT(share_of_last_link(head, &adam), 0.01);
}

TEST_F(Chain, AResumedRunHasTheBitsOfOneThatNeverStoppedAndAddsToItsChain) {
  StreamingRun straight;
  straight.save_to(file);
  for (std::size_t stop = 1; stop <= 3; ++stop) {
    StreamingRun resumed(2, 3);
    load(file, resumed.model, &resumed.adam);
    resumed.train_and_save(file, 1);
    EXPECT_EQ(links_of(file).size(), 1 + stop);
    EXPECT_TRUE(same_tensors(stored_snapshot(file), resumed.state()));
    straight.train();
  }
  StreamingRun resumed(2, 0);
  load(file, resumed.model, &resumed.adam);
  for (StreamingRun* run : {&straight, &resumed}) run->train(30);
  EXPECT_TRUE(same_tables(resumed.model.users->table(), straight.model.users->table()));
  Snapshot expected = straight.state(), actual = resumed.state();
  // The order of a table's rows depends on where it had free ones.
  for (Snapshot* state : {&expected, &actual})
    std::erase_if(*state, [](const auto& tensor) {
      return tensor.first.starts_with("users") && tensor.first != "users.sightings";
    });
  EXPECT_TRUE(same_tensors(actual, expected));
}

TEST_F(Chain, ItBuildsOnAnOrdinarySaveOrLoadOfThisRun) {
  StreamingRun run, resumed(2, 0);
  save(file, run.model, &run.adam);
  const std::string ordinary = read_bytes(file);
  run.train_and_save(file, 1);
  EXPECT_LT(share_of_last_link(run.model, &run.adam), 0.5);
  EXPECT_TRUE(read_bytes(links_of(file).front()) == ordinary);

  save(file, run.model, &run.adam);
  EXPECT_EQ(files_in(folder), 1);
  load(file, resumed.model, &resumed.adam);
  resumed.train_and_save(file, 1);
  EXPECT_LT(share_of_last_link(resumed.model, &resumed.adam), 0.5);
}

TEST_F(Chain, AWatchThatNobodyAskedForSoonEnds) {
  Embedding<float> table(1000, 1, SeedGenerator(1));
  Sgd sgd(table);
  Keys ids(400);
  std::iota(ids.begin(), ids.end(), 0);
  const auto is_watched_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      clear_grads(table);
      table.backward(ids, ones_for(ids, 1));
      sgd.step();
    }
    return storage_of(table.embeddings)->tracker.is_watched();
  };
  EXPECT_FALSE(is_watched_after(1));
  save(file, table);
  EXPECT_FALSE(is_watched_after(200));
  save(file, table, nullptr, incrementally);
  EXPECT_TRUE(is_watched_after(200));
}

TEST_F(Chain, SavesToTwoPathsInTurnAreBothIncremental) {
  StreamingRun run;
  for (int time = 0; time < 3; ++time) {
    for (const std::filesystem::path& path : {file, folder / "other"}) {
      run.train_and_save(path, 1);
      save(folder / "best", run.model, &run.adam);
      EXPECT_EQ(std::ssize(links_of(path)), time + 1);
      EXPECT_TRUE(same_tensors(stored_snapshot(path), run.state()));
    }
  }
}

TEST_F(Chain, ItCompactsItselfByItsBytesAndByItsLength) {
  StreamingRun run;
  save(folder / "whole", run.model, &run.adam);
  const auto whole = file_size(folder / "whole");
  remove(folder / "whole");
  for (int time = 0; time < 20; ++time) {
    run.train_and_save(file, 1);
    std::uintmax_t bytes = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) bytes += entry.file_size();
    ASSERT_LT(bytes, whole * 9 / 4);
    ASSERT_EQ(files_in(folder), std::ssize(links_of(file)) + 1);
  }

  Embedding<float> table(20'000, 1, SeedGenerator(1));
  Sgd sgd(table);
  for (Index time = 0; time <= detail::most_chain_links; ++time) {
    clear_grads(table);
    table.backward(Keys{time % 7, time * 50}, ones_for({0, 1}, 1));
    sgd.step();
    save(file, table, nullptr, incrementally);
    ASSERT_EQ(files_in(folder), 2 + time % detail::most_chain_links);
    if (time + 1 == detail::most_chain_links) {
      EXPECT_TRUE(same_tensors(stored_snapshot(file), snapshot(table)));
    }
  }
}

TEST_F(Chain, EveryReaderSeesTheNewestState) {
  StreamingRun run;
  run.train_and_save(file, 2);
  run.model.users->table().evict_to(30);
  save(file, run.model, &run.adam, {.metadata = {{"epoch", "3"}}, .incremental = true});
  save(folder / "whole", run.model, &run.adam);
  ASSERT_EQ(links_of(file).size(), 3U);
  EXPECT_EQ(read_metadata(file), (Metadata{{"epoch", "3"}}));
  EXPECT_EQ(read_tensors(file), read_tensors(folder / "whole"));

  Embedding<double> wide(Streaming::words, Streaming::width, SeedGenerator(2));
  load(file, wide, nullptr, {.prefix = "embedding", .convert = true});
  EXPECT_TRUE(same_bits(converted<float>(wide.embeddings.value()), run.model.embedding->embeddings.value()));
  HashEmbeddingLayer<float> served(Streaming::width);
  load(file, served, nullptr, {.prefix = "users", .weights_only = true});
  EXPECT_EQ(served.table().export_rows().weights, run.model.users->table().export_rows().weights);
}

TEST_F(Chain, TheKeptOneOpens) {
  StreamingRun from_chain(2, 0), from_whole(3, 0);
  load(KEPT_FILES "/kept_chain/chain", from_chain.model, &from_chain.adam);
  load(KEPT_FILES "/kept_chain/whole", from_whole.model, &from_whole.adam);
  EXPECT_EQ(links_of(KEPT_FILES "/kept_chain/chain").size(), 3U);
  EXPECT_EQ(*from_chain.model.step, 6);
  EXPECT_TRUE(same_tensors(from_chain.state(), from_whole.state()));
}

TEST_F(Chain, AViewOfAHashRowIsFollowedForAsLongAsItMayLive) {
  StreamingRun run;
  HashEmbedding<float>& table = run.model.users->table();
  const VectorView<float> kept = table.weights(table.find(30));
  for (Index row = 0; row < table.row_limit(); ++row) static_cast<void>(table.weights(row));
  run.save_to(file);
  for (const float value : {1.0F, 2.0F}) {
    kept[3] = value;
    run.save_to(file);
    EXPECT_TRUE(same_tensors(stored_snapshot(file), run.state()));
    EXPECT_EQ(detail::SafetensorsFile({"", links_of(file).back()}).tensors().at("users.keys").shape, Shape{1});
  }
}

/// Tables of each kind, and all that can happen to their rows.
struct Meddled {
  static constexpr Index rows = 400, cols = 3;

  explicit Meddled(std::uint64_t seed) : random(seed) {
    Keys keys(rows);
    std::iota(keys.begin(), keys.end(), 0);
    for (const std::int64_t key : keys) users->table().find_or_insert(key);
  }

  Keys some_ids() { return random_keys(random, random.between(0, 8), 0, rows - 1); }
  Keys some_keys() { return random_keys(random, random.between(0, 12), -50, rows + 50); }

  void backward() {
    clear_grads(model);
    const Keys ids = some_ids(), keys = some_keys();
    words->backward(ids, random.matrix(std::ssize(ids), cols));
    narrow->backward(ids, random.matrix(std::ssize(ids), cols));
    const BagBatch batch(random, shapes, 2, 3);
    bags->backward(batch.ids, batch.offsets, batch.d_out);
    Matrix<float> out(std::ssize(keys), cols);
    users->forward(keys, out);
    users->backward(keys, out);
  }

  void train() {
    backward();
    if (random.chance(0.3)) clip_grad_norm(model, 1);
    adam->step();
  }

  void meddle(Index how, const std::filesystem::path& path) {
    HashEmbedding<float>& table = users->table();
    const std::int64_t key = random.between(0, rows - 1);
    const auto value = static_cast<float>(random.real());
    const auto descend = [](std::int64_t /*id*/, auto weights, auto gradient) { weights.eigen() -= gradient.eigen(); };
    if (how == 0) words->embeddings.edit()(key, 0) = value;
    if (how == 1) open_edit.emplace(bags->table(0).edit());
    if (how == 2) open_edit.reset();
    if (how == 3) {
      backward();
      words->embeddings.edit_grad()(key, 1) = value;
      adam->step();
    }
    if (how == 4) {
      adam.emplace(model);
      backward();
      model.for_each_trainable([&](Trainable& weight) { weight.update_rows(descend); });
    }
    if (how == 5) adam.emplace(model);
    if (how == 6) earlier_adam = adam;
    if (how == 7 && earlier_adam) adam = earlier_adam;
    if (how == 8) table.import_rows({.keys = {key}, .weights = {value, value, value}});
    if (how == 9) table.erase(key);
    if (how == 10) table.evict_to(std::max<Index>(table.size() - 5, 0));
    if (how == 11) table.weights(table.find_or_insert(key))[0] = value;
    if (how == 12) table.forget_sightings();
    if (how == 13) table.import_rows(HashEmbedding<float>(cols).export_rows());
    if (how == 13) table.set_step_count(0);
    if (how == 14 && extra) extra.reset();
    if (how == 15) extra.emplace(model, std::string("extra") + std::to_string(key), rows, cols);
    if (how == 16 && extra) extra->tie(words->embeddings);
    if (how == 17) load(path, model, nullptr, {.strict = false});
    if (how == 18) load(path, model, &*adam, {.strict = false});
    if (how == 19) load(path, model, &*adam, {.strict = false, .weights_only = true});
    if (how == 20) load(path, model, &*adam, {.strict = false, .rename = {{"bags.0", "bags.1"}, {"bags.1", "bags.0"}}});
    if (how == 21) save(path, model, &*adam, {.weights_only = true, .incremental = true});
    if (how == 22) save(path, model, &*adam);
    if (open_edit) (*open_edit)(key, 2) = value;
  }
  static constexpr Index ways = 23;

  Random random;
  Shapes shapes{{.rows = rows, .cols = cols}, {.rows = rows, .cols = cols}};
  Module model;
  Tracked<Embedding<float>> words{model, "words", rows, cols, SeedGenerator(1)};
  Tracked<Embedding<Eigen::bfloat16>> narrow{model, "narrow", rows, cols, SeedGenerator(2)};
  Tracked<EmbeddingBagsLayer<float>> bags{model, "bags", shapes, SeedGenerator(3)};
  Tracked<HashEmbeddingLayer<float>> users{
      model, "users", cols,
      HashEmbeddingOptions{.max_rows = rows + 5, .admit_after = 2, .admission_bytes = 128, .evict_when_full = true}};
  std::optional<Parameter<float>> extra;
  std::optional<Parameter<float>::Edit> open_edit;
  std::optional<Adam> adam{model}, earlier_adam;
};

TEST_F(Chain, WhateverHappensToTheRowsItHasWhatAWholeSaveWould) {
  Meddled run(1), other_writer(2);
  const std::filesystem::path paths[]{file, folder / "other"};
  for (const std::filesystem::path& path : paths) save(path, run.model, &*run.adam, incrementally);
  int links = 0;
  for (Index round = 0; round < 4 * Meddled::ways; ++round) {
    const std::filesystem::path& path = paths[run.random.chance(0.2) ? 1 : 0];
    if (run.random.chance(0.7)) run.train();
    const Index how = round < 2 * Meddled::ways ? round % Meddled::ways : run.random.between(0, Meddled::ways);
    run.meddle(how, paths[run.random.between(0, 1)]);
    if (run.random.chance(0.7)) run.train();
    if (run.random.chance(0.08)) {
      load(path, other_writer.model, &*other_writer.adam, {.strict = false});
      other_writer.train();
      save(path, other_writer.model, &*other_writer.adam, incrementally);
    }
    save(path, run.model, &*run.adam, incrementally);
    ASSERT_TRUE(same_tensors(stored_snapshot(path), snapshot(run.model, &*run.adam)))
        << "way " << how << ", round " << round;
    if (links_of(path).size() > 1) ++links;
  }
  EXPECT_GT(links, 2 * Meddled::ways);
}

TEST_F(Chain, TheCountsOfRelease1AgeWhereTheyAreFull) {
  const auto numbers = [](const char* name, std::int64_t value) {
    return RawTensor{name, "I64", "", {reinterpret_cast<const char*>(&value), sizeof value}};
  };
  const std::string all_seen(64, '\xFF');
  write_foreign(file, {numbers("options.admit_after", 2),
                       numbers("options.admission_bytes", 64),
                       {"sightings", "U64", "8", all_seen},
                       {"keys", "I64", "0", ""},
                       {"row_counts", "I64", "0", ""},
                       {"last_touched", "I64", "0", ""},
                       {"weights", "F32", "0,1", ""},
                       {"momentum", "F32", "0,1", ""},
                       {"velocity", "F32", "0,1", ""}});
  HashEmbeddingLayer<float> table(1);
  load(file, table, nullptr, {.strict = false});
  Matrix<float> out(3, 1);
  table.forward(Keys{1, 2, 3}, out);
  EXPECT_EQ(table.table().size(), 0);
  table.forward(Keys{1, 2, 3}, out);
  EXPECT_EQ(table.table().size(), 3);
}

TEST_F(Chain, CountsThatAgeResumeToTheBit) {
  const HashEmbeddingOptions options{.admit_after = 3, .admission_bytes = 8192};
  HashEmbeddingLayer<float> straight(1, options), resumed(1);
  Random random(1);
  Matrix<float> out(50, 1);
  for (int batch = 0; batch < 600; ++batch) {
    const Keys keys = random_keys(random, 50, 0, 20'000);
    if (batch >= 400 && batch <= 403) save(file, straight, nullptr, incrementally);
    if (batch == 403) load(file, resumed);
    for (HashEmbeddingLayer<float>* table : {&straight, &resumed}) table->forward(keys, out);
  }
  EXPECT_EQ(links_of(file).size(), 4U);
  EXPECT_TRUE(same_tensors(snapshot(resumed), snapshot(straight)));
}

}  // namespace
}  // namespace trainkern::test
