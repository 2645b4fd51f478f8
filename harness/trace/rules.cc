#include "harness/trace/rules.h"

#include <algorithm>
#include <set>

#include "harness/core/base/text.h"
#include "harness/trace/boxes.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// All that the instances of one rule have in common. What differs is a point: the rank, and for
// each side the numbers of its key and the start of its box.
struct RuleForm {
  size_t sides() const { return from.placed() ? 2 : 1; }
  // The position in a point of a side's first number. Its starts follow the numbers.
  size_t NumbersAt(size_t side) const {
    return side == 0 ? 1 : key_parts[0].size() + lengths[0].size();
  }
  size_t StartsAt(size_t side) const { return NumbersAt(side) + key_parts[side].size() - 1; }
  auto operator<=>(const RuleForm&) const = default;

  std::array<Names, 2> key_parts;
  std::array<bool, 2> flat = {};
  // For each dimension, its length if the box spans all of it, and otherwise 0.
  std::array<Shape, 2> lengths;
  std::vector<StridedBox::Axis> axes;
  // Its `source` says only whether there is one.
  Provenance from;
  // What stands for a value that is not placed.
  std::string value;
  Names tags;
};

// constant + the sum of coefficient * variable.
struct Linear {
  std::string Text() const {
    std::string text;
    for (const auto& [coefficient, name] : terms) {
      if (coefficient == 0) continue;
      text += coefficient < 0 ? "-" : text.empty() ? "" : "+";
      const bool is_bare = std::abs(coefficient) == 1;
      const bool is_compound = name.size() > 1 && (!is_bare || coefficient < 0);
      text += (is_bare ? "" : std::to_string(std::abs(coefficient))) +
              (is_compound ? "(" + name + ")" : name);
    }
    if (text.empty()) return std::to_string(constant);
    if (text[0] == '-' && constant > 0) return std::to_string(constant) + text;
    return constant == 0 ? text : fmt::format("{}{:+}", text, constant);
  }
  bool IsConstant() const {
    return std::ranges::all_of(terms, [](const auto& term) { return term.first == 0; });
  }

  int64_t constant = 0;
  std::vector<std::pair<int64_t, std::string>> terms;
};

// Writes the rule for one lattice of instances.
class RuleWriter {
 public:
  RuleWriter(const RuleForm& form, const Lattice& instances, int world)
      : form_(form), instances_(instances), world_(world), tags_(form.tags) {
    NameVariables();
    NameArrangement();
  }

  // "rank r", "rank 0", "ranks 0-1" or "every rank".
  const std::string& who() const { return who_; }

  std::string Side(size_t side) const {
    std::string text = form_.key_parts[side][0];
    for (size_t i = 1; i < form_.key_parts[side].size(); ++i) {
      const Linear number = At(form_.NumbersAt(side) + i - 1);
      text += (number.IsConstant() ? number.Text() : "{" + number.Text() + "}") +
              form_.key_parts[side][i];
    }
    Names indices;
    for (size_t dim = 0; dim < form_.lengths[side].size(); ++dim)
      indices.push_back(Index(side, dim));
    while (!indices.empty() && indices.back() == ":") indices.pop_back();
    return text + (form_.flat[side] ? ".flatten()" : "") +
           (indices.empty() ? "" : "[" + Join(indices, ", ") + "]");
  }

  std::string Ranges() const { return ranges_.empty() ? "" : " for " + Join(ranges_, ", "); }

  std::string Rule() const {
    std::string value = form_.value;
    const Provenance& from = form_.from;
    if (from.placed()) value = Side(1);
    if (from.fate == Fate::kDerived) value = "f(" + value + ")";
    if (from.scale != 1) value = fmt::format("{:.4g} * {}", from.scale, value);
    if (from.shift != 0)
      value += fmt::format(" {} {:.4g}", from.shift < 0 ? '-' : '+', std::abs(from.shift));
    return fmt::format("{}{} {}{}{}{}", world_ > 0 ? who_ + ": " : "", Side(0),
                       from.fate == Fate::kUnwritten ? "" : "= ", value, Ranges(),
                       tags_.empty() ? "" : " (" + Join(tags_, ", ") + ")");
  }

 private:
  Linear At(size_t coordinate) const {
    Linear value = {instances_.base[coordinate]};
    for (size_t i = 0; i < names_.size(); ++i) {
      const int64_t step = instances_.axes[i].step[coordinate];
      value.terms.emplace_back(step, names_[i]);
      if (names_[i] == "r") value.constant -= step * instances_.base[0];
    }
    return value;
  }

  void NameVariables() {
    std::vector<size_t> across;
    bool varies = false;
    for (size_t i = 0; i < instances_.axes.size(); ++i) {
      const Coordinates& step = instances_.axes[i].step;
      if (step[0] == 0) continue;
      across.push_back(i);
      const bool is_copy = std::all_of(step.begin() + 1, step.end(), [](auto d) { return d == 0; });
      varies |= !is_copy;
      if (is_copy && form_.from.placed() && !Contains(tags_, "replicated"))
        tags_.emplace_back("replicated");
    }
    names_.resize(instances_.axes.size());
    const int64_t first = instances_.base[0];
    int64_t count = 1;
    bool adjacent = true;
    for (auto i = across.rbegin(); i != across.rend(); count *= instances_.axes[*i++].count)
      adjacent &= instances_.axes[*i].step[0] == count;
    if (adjacent && across.size() == 1) names_[across[0]] = "r";
    if (adjacent && across.size() == 2 && first == 0) {
      const int64_t group = instances_.axes[across[1]].count;
      names_[across[0]] = fmt::format("r//{}", group);
      names_[across[1]] = fmt::format("r%{}", group);
    }
    const bool by_rank = across.empty() || !names_[across[0]].empty();
    for (size_t i = 0, next = 0; i < names_.size(); ++i) {
      if (!names_[i].empty()) continue;
      names_[i] = std::string_view("ijkmnpqstuvwxyz").at(next++);
      ranges_.push_back(fmt::format("{}<{}", names_[i], instances_.axes[i].count));
    }
    if (!by_rank || count == 1) {
      who_ = "rank " + At(0).Text();
    } else if (count == world_) {
      who_ = varies ? "rank r" : "every rank";
    } else {
      who_ = fmt::format("{} {}-{}", varies ? "rank r in" : "ranks", first, first + count - 1);
    }
  }

  std::vector<size_t> AxesAlong(size_t side, size_t dim) const {
    std::vector<size_t> along;
    for (size_t i = 0; i < form_.axes.size(); ++i) {
      if (std::cmp_equal(form_.axes[i].dim[side], dim)) along.push_back(i);
    }
    return along;
  }

  // Gives a letter to each axis that slices alone would not pin down, and names what it does.
  void NameArrangement() {
    const std::vector<StridedBox::Axis>& axes = form_.axes;
    const auto shares = [&](size_t i, size_t side) {
      return axes[i].dim[side] >= 0 && AxesAlong(side, axes[i].dim[side]).size() > 1;
    };
    std::vector<size_t> plain;
    std::set<std::string> kinds;
    letters_.resize(axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      const bool repeats = form_.from.placed() && axes[i].dim[1] < 0;
      if (repeats) kinds.insert("repeated");
      if (axes[i].step[1] < 0) kinds.insert(shares(i, 1) ? "swapped" : "reversed");
      if (!shares(i, 0) && !shares(i, 1) && !repeats && axes[i].step[1] >= 0) plain.push_back(i);
      for (size_t j = 0; j < i && form_.from.placed() && !repeats; ++j) {
        if (axes[j].dim[1] < 0) continue;
        const bool same_source_dim = axes[j].dim[1] == axes[i].dim[1];
        if (axes[j].dim[1] > axes[i].dim[1]) kinds.insert("transposed");
        if (same_source_dim != (axes[j].dim[0] == axes[i].dim[0])) kinds.insert("reshaped");
        if (axes[j].dim != axes[i].dim || axes[j].step[1] < 0) continue;
        if (axes[j].step[1] < axes[i].step[1] || axes[j].step[0] > axes[i].count * axes[i].step[0])
          kinds.insert("interleaved by heads");
      }
      if (!shares(i, 0) && axes[i].step[0] > 1 && form_.from.placed()) kinds.insert("interleaved");
    }
    const auto source_dim = [&](size_t i) { return axes[i].dim[1]; };
    if (plain.size() > 2 && !std::ranges::is_sorted(plain, {}, source_dim)) plain.clear();
    for (size_t i = 0, next = 0; i < axes.size(); ++i) {
      if (std::ranges::count(plain, i) > 0) continue;
      letters_[i] = std::string_view("abcdefghABCDEFGHIJKLMNOPQRSTUVWXYZ").at(next++);
      ranges_.push_back(fmt::format("{}<{}", letters_[i], axes[i].count));
    }
    tags_.insert(tags_.begin(), kinds.begin(), kinds.end());
  }

  std::string Index(size_t side, size_t dim) const {
    Linear start = At(form_.StartsAt(side) + dim);
    const std::vector<size_t> along = AxesAlong(side, dim);
    if (!along.empty() && !letters_[along[0]].empty()) {
      for (const size_t i : along) start.terms.emplace_back(form_.axes[i].step[side], letters_[i]);
      return start.Text();
    }
    if (form_.lengths[side][dim] > 0) return ":";
    const bool drops_dim =
        form_.sides() == 2 && form_.lengths[side].size() > form_.lengths[1 - side].size();
    if (along.empty() && drops_dim) return start.Text();
    const int64_t step = along.empty() ? 1 : form_.axes[along[0]].step[side];
    Linear end = start;
    end.constant += along.empty() ? 1 : (form_.axes[along[0]].count - 1) * step + 1;
    return start.Text() + ":" + end.Text() + (step == 1 ? "" : fmt::format(":{}", step));
  }

  const RuleForm& form_;
  const Lattice& instances_;
  int world_;
  Names tags_;
  std::string who_;
  // Of the axes of the instances, and of the axes of the box.
  Names names_;
  Names letters_;
  Names ranges_;
};

// Any two points lie on a line. Two keys make a rule only if their numbers are neighbours.
std::vector<Lattice> WithoutChancePairs(const std::vector<Lattice>& lattices,
                                        const RuleForm& form) {
  std::vector<Lattice> kept;
  for (const Lattice& lattice : lattices) {
    bool by_chance = false;
    for (size_t side = 0; side < form.sides() && lattice.size() == 2; ++side) {
      for (size_t at = form.NumbersAt(side); at < form.StartsAt(side); ++at)
        by_chance |= lattice.axes[0].step[at] < 0 || lattice.axes[0].step[at] > 1;
    }
    kept.push_back(by_chance ? Lattice{lattice.base} : lattice);
    if (!by_chance) continue;
    kept.push_back({lattice.base});
    for (size_t at = 0; at < lattice.base.size(); ++at)
      kept.back().base[at] += lattice.axes[0].step[at];
  }
  return kept;
}

// Collects boxes, and folds those of one form into rules.
class RuleBook {
 public:
  void Add(RuleForm form, int rank, const std::array<std::string, 2>& keys, const StridedBox& box) {
    Coordinates point = {rank};
    for (size_t side = 0; side < form.sides(); ++side) {
      const KeyPattern key(keys[side]);
      form.key_parts[side] = key.parts;
      point.insert(point.end(), key.numbers.begin(), key.numbers.end());
      point.insert(point.end(), box.start[side].begin(), box.start[side].end());
      for (int dim = 0; dim < std::ssize(box.shape[side]); ++dim) {
        int64_t count = 1;
        for (const StridedBox::Axis& axis : box.axes)
          count *= axis.dim[side] == dim ? axis.count : 1;
        form.lengths[side].push_back(count == box.shape[side][dim] ? count : 0);
      }
    }
    form.flat = box.flat;
    form.axes = box.axes;
    const auto [entry, is_new] = points_.try_emplace(std::move(form));
    if (is_new) order_.push_back(&entry->first);
    entry->second[rank].push_back(std::move(point));
  }

  // Each rank's instances fold first, so that a stage's layers stay together.
  void ForEachRule(int world, const std::function<void(const RuleWriter&)>& visit) {
    for (const RuleForm* form : order_) {
      std::map<std::pair<size_t, std::vector<Lattice::Axis>>, LatticeFolder> across_ranks;
      for (auto& [rank, points] : points_.at(*form)) {
        std::ranges::sort(points);
        size_t turn = 0;
        for (const Lattice& own : WithoutChancePairs(FoldPoints(points), *form))
          across_ranks[{turn++, own.axes}].Add(own);
      }
      std::vector<Lattice> all;
      for (auto& entry : across_ranks)
        std::ranges::move(std::move(entry.second).Finish(), std::back_inserter(all));
      std::ranges::sort(all, {}, &Lattice::base);
      for (const Lattice& instances : all) visit(RuleWriter(*form, instances, world));
    }
  }

 private:
  std::map<RuleForm, std::map<int, std::vector<Coordinates>>> points_;
  std::vector<const RuleForm*> order_;
};

std::string DescribeDependencies(const TraceMap& map, const MappedTensor& tensor) {
  Names keys;
  for (const int source : tensor.depends_on) keys.push_back(map.sources[source].key);
  const Names patterns = PatternsOf(keys);
  const bool are_few = keys.size() > patterns.size() && keys.size() <= patterns.size() + 2;
  return keys.empty() ? "computed" : "computed from " + Join(are_few ? keys : patterns, ", ");
}

RuleForm FormOf(const TraceMap& map, const MappedTensor& tensor, const Provenance& from,
                const std::string& joined, bool padded) {
  RuleForm form = {.from = from};
  form.from.source = std::min(from.source, 0);
  if (from.placed() && !joined.empty()) form.tags.push_back(joined);
  if (from.scale != 1) form.tags.emplace_back("scaled");
  if (from.shift != 0) form.tags.emplace_back("shifted");
  if (from.fate == Fate::kRounded) form.tags.emplace_back("rounded");
  if (from.fate == Fate::kDerived && Info(tensor.held.dtype).size_bytes == 1)
    form.tags.emplace_back("quantised");
  if (from.fate > Fate::kComputed && padded) form.tags.emplace_back("padded");
  if (from.fate == Fate::kComputed) form.value = DescribeDependencies(map, tensor);
  if (from.fate == Fate::kZero) form.value = "0";
  if (from.fate == Fate::kConstant) form.value = "a constant";
  if (from.fate == Fate::kUnwritten) form.value = "is not written";
  return form;
}

}  // namespace

Names DescribeRules(const TraceMap& map, const TensorFilter& keeps) {
  const std::set<std::string> filled = map.FilledKeys();
  // Rules follow the order of the first rank that has each key, and not that of the ranks.
  std::map<Names, size_t> places;
  std::multimap<size_t, const MappedTensor*> ordered;
  for (const MappedTensor& tensor : map.tensors) {
    const bool is_fixed = tensor.held.role == Role::kTransient && tensor.IsBlank();
    if (keeps ? !keeps(tensor) : is_fixed) continue;
    ordered.emplace(
        places.try_emplace(KeyPattern(tensor.held.key).parts, places.size()).first->second,
        &tensor);
  }
  RuleBook book;
  for (const auto& [place, tensor] : ordered) {
    Names keys;
    for (const auto& entry : tensor->Sources()) keys.push_back(map.sources[entry.first].key);
    const std::string joined = keys.size() < 2               ? ""
                               : PatternsOf(keys).size() > 1 ? "fused"
                                                             : "stacked";
    for (const auto& [from, where] : tensor->patches) {
      const SourceTensor* source = from.placed() ? &map.sources[from.source] : nullptr;
      // The rules that a finding quotes must not take a side on what is unwritten.
      const bool padded =
          filled.contains(tensor->held.key) && (!keeps || from.fate != Fate::kUnwritten);
      const RuleForm form = FormOf(map, *tensor, from, joined, padded);
      for (const StridedBox& box :
           BoxesOf(where, tensor->held.local_shape, source != nullptr ? source->shape : Shape(),
                   from.placed()))
        book.Add(form, tensor->rank, {tensor->held.key, source != nullptr ? source->key : ""}, box);
    }
  }
  Names rules;
  book.ForEachRule(map.world, [&](const RuleWriter& writer) { rules.push_back(writer.Rule()); });
  return rules;
}

Names DescribeParts(const std::vector<TensorPart>& parts, int world) {
  RuleBook book;
  for (const TensorPart& part : parts) {
    for (const StridedBox& box : BoxesOf(part.where, part.shape, {}, false))
      book.Add({}, std::max(part.rank, 0), {part.key, ""}, box);
  }
  Names texts;
  book.ForEachRule(world, [&](const RuleWriter& writer) {
    texts.push_back(writer.Side(0) + writer.Ranges() +
                    (parts[0].rank < 0 ? "" : " on " + writer.who()));
  });
  return texts;
}

}  // namespace shardcheck
