#include "harness/checkpoint/formats/spelling.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/numpy.h"
#include "harness/core/base/text.h"

namespace shardcheck {

std::string SpellFloat(double value) {
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string SpellText(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) {
    if (c == '\'' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + "'";
}

namespace {

std::string Hexadecimal(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes) digits += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return digits;
}

std::string SpellBytes(std::string_view bytes) {
  constexpr size_t kSpeltBytesMax = 32;
  if (bytes.size() <= kSpeltBytesMax) return fmt::format("bytes({})", Hexadecimal(bytes));
  return fmt::format("bytes({} with hash {:016x})", bytes.size(),
                     std::hash<std::string_view>()(bytes));
}

// Private modules come and go between releases: numpy._core, pathlib._local.
std::string PublicName(std::string_view name) {
  const std::string_view package = name.substr(0, name.find('.'));
  if (package != "numpy" && package != "pathlib") return std::string(name);
  return fmt::format("{}{}", package, name.substr(name.rfind('.')));
}

// A numpy scalar of a plain type, as a tensor of one element.
std::optional<Tensor> NumpyNumber(Pickled value) {
  if (!value.is(Pickled::Type::kObject) || PublicName(value.Name()) != "numpy.scalar") return {};
  const Pickled arguments = value.Arguments();
  if (arguments.size() != 2 || !arguments[1].is(Pickled::Type::kBytes)) return {};
  const std::string_view code = arguments[0].Arguments()[0].Text();
  const std::string_view bytes = arguments[1].Text();
  const std::string_view family = code.starts_with('f')   ? "float"
                                  : code.starts_with('i') ? "int"
                                                          : "other";
  const std::optional<DType> dtype = ParseDType(fmt::format("{}{}", family, 8 * bytes.size()));
  if (!dtype) return {};
  Tensor number(*dtype, {}, std::string(bytes));
  const bool rounds = family == "int" && std::abs(number.At(0).real()) >= 0x1p53;
  return rounds ? std::nullopt : std::optional(number);
}

// The length of the first word or mark. Text and hexadecimal digits may look like floats, so each
// is one word with what encloses it.
size_t WordSize(std::string_view text) {
  if (text.starts_with('\'')) {
    size_t end = 1;
    while (end < text.size() && text[end] != '\'') end += text[end] == '\\' ? 2 : 1;
    return end + 1;
  }
  if (text.starts_with("bytes(") || text.starts_with("int(little")) return text.find(')');
  return std::max<size_t>(1, text.find_first_of(" ,:()[]{}"));
}

}  // namespace

SpeltFloats SplitFloats(std::string_view text) {
  SpeltFloats split;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, WordSize(text));
    text.remove_prefix(word.size());
    double value = 0;
    std::from_chars(word.data(), word.data() + word.size(), value);
    const bool is_float = word == SpellFloat(value);
    split.rest += is_float ? "<float>" : word;
    if (is_float) split.floats.push_back(value);
  }
  return split;
}

Speller::Speller(const Pickle& pickle) : bytes_left_(64 * pickle.size_bytes() + (1 << 20)) {}

std::variant<Literal, Unreadable> Speller::Spell(Pickled value) {
  obstacle_ = nullptr;
  open_.clear();
  Literal literal{Text(value)};
  if (obstacle_ != nullptr) {
    return Unreadable{
        fmt::format("{} {}", value.Name().empty() ? "a value" : value.Name(), obstacle_)};
  }
  return literal;
}

std::string Speller::Text(Pickled value) {
  using Type = Pickled::Type;
  if (--bytes_left_ < 0) obstacle_ = "that is too large to compare";
  if (open_.size() > kNestingMax) obstacle_ = "that is nested too deep to compare";
  if (value.is(Type::kPersistentId)) obstacle_ = "that hides a tensor";
  if (obstacle_ != nullptr) return {};
  const bool has_text = value.is(Type::kText) || value.is(Type::kBytes) || value.is(Type::kBigInt);
  bytes_left_ -= std::ssize(has_text ? value.Text() : value.Name());
  switch (value.type()) {
    case Type::kNone:
      return "None";
    case Type::kBool:
      return value.Int() != 0 ? "True" : "False";
    case Type::kInt:
      return std::to_string(value.Int());
    case Type::kBigInt:
      return fmt::format("int(little-endian {})", Hexadecimal(value.Text()));
    case Type::kFloat:
      return SpellFloat(value.Float());
    case Type::kText:
      return SpellText(value.Text());
    case Type::kBytes:
      return SpellBytes(value.Text());
    case Type::kGlobal:
      return PublicName(value.Name());
    default:
      break;
  }
  if (const std::optional<Tensor> number = NumpyNumber(value)) {
    const double real = number->At(0).real();
    if (Info(number->dtype()).family == Family::kFloat) return SpellFloat(real);
    return std::to_string(static_cast<int64_t>(real));
  }
  const auto ancestor = std::find(open_.begin(), open_.end(), value.id());
  if (ancestor != open_.end()) return fmt::format("<{} up>", open_.end() - ancestor);
  open_.push_back(value.id());
  std::string text = value.is(Type::kObject) ? Object(value) : Items(value);
  open_.pop_back();
  return text;
}

std::string Speller::Items(Pickled container) {
  const bool is_dict = container.is(Pickled::Type::kDict);
  std::vector<std::string> items;
  for (size_t i = 0; i < container.size() && obstacle_ == nullptr; ++i) {
    items.push_back(Text(is_dict ? container.Key(i) : container[i]));
    if (is_dict) items.back() += ": " + Text(container.Value(i));
  }
  if (container.is_sequence()) return "[" + Join(items, ", ") + "]";
  std::sort(items.begin(), items.end());
  return "{" + Join(items, ", ") + "}";
}

std::string Speller::Object(Pickled object) {
  const std::string name = Text(object.Callable());
  const Pickled arguments = object.Arguments();
  if (const std::optional<PickledArray> array = AsPickledArray(object)) {
    return fmt::format("numpy.ndarray({}, {}{}, {})", Text(array->data), Text(array->shape),
                       array->axes      ? " as " + Text(*array->axes)
                       : array->fortran ? " in Fortran order"
                                        : "",
                       Text(array->dtype));
  }
  const std::string list = Items(arguments);
  std::string text = fmt::format("{}({})", name, list.substr(1, list.size() - 2));
  for (const Pickled part : {object.State(), object.Pairs(), object.Appended()}) {
    if (!part.is_none()) text += " " + Text(part);
  }
  return text;
}

}  // namespace shardcheck
