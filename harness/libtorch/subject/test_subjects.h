#pragma once

// A table whose rows are split over the ranks, and twins of it that each make one mistake.

#include <ATen/ops/empty.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>

#include "shardcheck/positions.h"
#include "shardcheck/sharding.h"
#include "shardcheck/subject.h"

namespace shardcheck::test {

struct Table {
  LocalTensor part;
  Context context;

  void Take(const at::Tensor& whole) const {
    part.local.copy_(Distribute(whole, std::get<OnMesh>(part.layout)).local);
  }
  bool last() const { return context.world > 1 && context.rank == context.world - 1; }
};

using TableSubject = SubjectOf<Table>;

inline Table TableOfShape(const Shape& shape, at::ScalarType dtype, const Context& context) {
  const at::Tensor whole = at::empty(shape, at::TensorOptions(dtype).device(context.device));
  return {Distribute(whole, Sharding{{context.world}, {Shard{0}}}.AtRank(context.rank)), context};
}

inline TableSubject Correct() {
  return {.params = {{"rows", Ints(1, 9)}, {"columns", Choice({2, 3})}},
          .build =
              [](const Params& params, at::ScalarType dtype, const Context& context) {
                return TableOfShape({params.Int("rows"), params.Int("columns")}, dtype, context);
              },
          .state = [](Table& table) -> LocalStateDict {
            return {{"table", table.part}};
          },
          .load = [](Table& table, const StateDict& checkpoint,
                     const Context&) { table.Take(checkpoint.at("table")); }};
}

// Loads correctly, after each rank has done `before`.
inline TableSubject Doing(const std::function<void(Table&)>& before) {
  TableSubject subject = Correct();
  // Each neighbour of a failing case is tried, and may cost a process.
  subject.params = {{"rows", Ints(3, 4)}, {"columns", Choice({2})}};
  subject.load = [=](Table& table, const StateDict& checkpoint, const Context&) {
    before(table);
    table.Take(checkpoint.at("table"));
  };
  return subject;
}

// Declares that rank r holds row r * stride and the next.
inline TableSubject PairsOfRows(int64_t stride) {
  TableSubject subject = Correct();
  subject.build = [=](const Params&, at::ScalarType dtype, const Context& context) {
    const at::Tensor whole = at::empty({5, 1}, at::TensorOptions(dtype).device(context.device));
    return Table{Distribute(whole, Segments{0, {{context.rank * stride, 2}}}), context};
  };
  subject.load = [](Table& table, const StateDict& checkpoint, const Context&) {
    const auto& layout = std::get<Segments>(table.part.layout);
    table.part.local.copy_(Distribute(checkpoint.at("table"), layout).local);
  };
  return subject;
}

inline TableSubject Tiles() {
  static const auto shape = [](const Params& params) -> Shape {
    return {params.Int("tiles"), params.Int("tiles"), 1, params.Int("width")};
  };
  TableSubject subject = Correct();
  subject.params = {{"tiles", Changing(Ints(1, 4))}, {"width", Changing(Ints(1, 2))}};
  subject.dtypes = {at::kFloat};
  subject.build = [](const Params& params, at::ScalarType dtype, const Context& context) {
    return TableOfShape(shape(params), dtype, context);
  };
  subject.reference = [](const Params& params, const StateDict& checkpoint) -> StateDict {
    return {
        {"table", ResizePositions(PositionTable::kTile, checkpoint.at("table"), shape(params))}};
  };
  subject.load = [](Table& table, const StateDict& checkpoint, const Context&) {
    table.Take(ResizePositions(PositionTable::kTile, checkpoint.at("table"), table.part.shape));
  };
  subject.refuses = [](const Params& saved, const Params& model) {
    return saved.Int("width") != model.Int("width");
  };
  return subject;
}

inline void AllReduce(const Table& table, at::ScalarType dtype) {
  std::vector<at::Tensor> tensors = {table.part.local.new_zeros({2}, dtype)};
  table.context.backend->allreduce(tensors)->wait();
}

SHARDCHECK_SUBJECT(table, Table) {
  TableSubject subject = Correct();
  subject.changing_dtype = true;
  subject.save = [](Table& table, const Context& context) -> StateDict {
    return {{"table", Gather(context, table.part)}};
  };
  return subject;
}

SHARDCHECK_SUBJECT(saves_upside_down, Table) {
  TableSubject subject = Correct();
  subject.save = [](Table& table, const Context& context) -> StateDict {
    return {{"table", Gather(context, table.part).flip(0)}};
  };
  return subject;
}

SHARDCHECK_SUBJECT(loads_nothing, Table) {
  TableSubject subject = Correct();
  subject.load = [](Table&, const StateDict&, const Context&) {};
  return subject;
}

SHARDCHECK_SUBJECT(loads_to_cpu, Table) {
  TableSubject subject = Doing([](Table& table) { table.part.local = table.part.local.cpu(); });
  subject.dtypes = {at::kFloat};
  return subject;
}

SHARDCHECK_SUBJECT(even_only, Table) {
  TableSubject subject = Doing([](Table& table) {
    TORCH_CHECK(table.part.shape[0] % table.context.world == 0, "uneven rows");
  });
  subject.where = [](const Params& params, int world) { return params.Int("rows") % world == 0; };
  return subject;
}

SHARDCHECK_SUBJECT(unties, Table) {
  TableSubject subject = Correct();
  subject.state = [](Table& table) -> LocalStateDict {
    LocalTensor head = table.part;
    if (table.context.world > 1) head.local = head.local.clone();
    return {{"table", table.part}, {"head", head}};
  };
  return subject;
}

SHARDCHECK_SUBJECT(overlaps, Table) { return PairsOfRows(1); }
SHARDCHECK_SUBJECT(leaves_a_hole, Table) { return PairsOfRows(3); }

SHARDCHECK_SUBJECT(has_no_mesh, Table) {
  TableSubject subject = Correct();
  subject.state = [](Table& table) -> LocalStateDict {
    LocalTensor part = table.part;
    if (table.last()) std::get<OnMesh>(part.layout).mesh = {0};
    return {{"table", part}};
  };
  return subject;
}

SHARDCHECK_SUBJECT(tiles, Table) { return Tiles(); }

SHARDCHECK_SUBJECT(tiles_accept_any_width, Table) {
  TableSubject subject = Tiles();
  subject.load = [load = subject.load](Table& table, const StateDict& state,
                                       const Context& context) {
    if (state.at("table").size(3) == table.part.shape[3]) load(table, state, context);
  };
  return subject;
}

SHARDCHECK_SUBJECT(throws, Table) {
  return Doing([](Table& table) {
    if (table.last()) throw std::out_of_range("no such shard");
    AllReduce(table, at::kFloat);
  });
}

SHARDCHECK_SUBJECT(asserts, Table) {
  return Doing([](Table& table) { EXPECT_FALSE(table.last()) << "not this rank"; });
}

SHARDCHECK_SUBJECT(crashes, Table) {
  return Doing([](Table& table) {
    AllReduce(table, at::kFloat);
    if (table.last()) std::abort();
  });
}

SHARDCHECK_SUBJECT(exits, Table) {
  return Doing([](Table& table) {
    if (table.last()) std::exit(7);
  });
}

SHARDCHECK_SUBJECT(never_returns, Table) {
  return Doing([](Table& table) {
    while (table.last()) pause();
    AllReduce(table, at::kFloat);
  });
}

// For a while each of two ranks has a call that is not answered, but neither waits for it.
SHARDCHECK_SUBJECT(dawdles, Table) {
  return Doing([](Table& table) {
    constexpr useconds_t kLongerThanSuspicion = 400'000;
    std::vector<at::Tensor> own = {table.part.local.new_zeros({1})};
    std::vector<at::Tensor> theirs = {table.part.local.new_zeros({1})};
    const int peer = 1 - table.context.rank;
    const auto sent = table.context.backend->send(own, peer, 0);
    usleep(kLongerThanSuspicion);
    table.context.backend->recv(theirs, peer, 0)->wait();
    sent->wait();
  });
}

SHARDCHECK_SUBJECT(mixes_dtypes, Table) {
  return Doing([](Table& table) { AllReduce(table, table.last() ? at::kInt : at::kFloat); });
}

// Declares no layout for its rows, which it keeps transposed and under a key of its own.
inline SubjectOf<at::Tensor> Undeclared(bool by_rank) {
  return {
      .params = {{"rows", Choice({2, 4})}},
      .build =
          [](const Params& params, at::ScalarType dtype, const Context& context) {
            return at::empty({3, params.Int("rows") / context.world},
                             at::TensorOptions(dtype).device(context.device));
          },
      .state = [](at::Tensor& part) -> LocalStateDict {
        return {{"columns", {part}}};
      },
      .load =
          [=](at::Tensor& part, const StateDict& checkpoint, const Context& context) {
            part.copy_(checkpoint.at("table").chunk(context.world)[by_rank ? context.rank : 0].t());
          },
      .where = [](const Params& params, int world) { return params.Int("rows") % world == 0; },
      .checkpoint = [](const Params& params, at::ScalarType dtype) -> StateDict {
        return {{"table", at::empty({params.Int("rows"), 3}, dtype)}};
      }};
}

SHARDCHECK_SUBJECT(traced, at::Tensor) { return Undeclared(true); }
SHARDCHECK_SUBJECT(traced_first_rows, at::Tensor) { return Undeclared(false); }

SHARDCHECK_SUBJECT(misspells_a_parameter, Table) {
  TableSubject subject = Correct();
  subject.params = {{"rows", Ints(1, 2)}, {"colums", Ints(1, 2)}};
  return subject;
}

}  // namespace shardcheck::test
