#include "harness/report/repro/python_text.h"

#include <algorithm>
#include <cctype>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/protocol/case.h"

namespace shardcheck {
namespace {

constexpr size_t kColumnsMax = 100;
constexpr size_t kNowhere = std::string::npos;

std::string NameAt(const std::string& text, size_t start) {
  const auto belongs = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return {text.begin() + start, std::find_if_not(text.begin() + start, text.end(), belongs)};
}

size_t IndentOf(const std::string& line) { return line.find_first_not_of(' '); }

// `line` without its comment, and with a filler for each character of its strings.
std::string CodeOf(std::string line) {
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (!quoted && c == '#') return line.substr(0, i);
    if (quoted || c == '"') line[i] = '~';
    if (c == '\\' && i + 1 < line.size()) line[++i] = '~';
    quoted ^= c == '"';
  }
  return line;
}

const std::map<std::string, Lines, std::less<>>& Sections() {
  static const auto sections = [] {
    std::map<std::string, Lines, std::less<>> found;
    std::string name;
    for (const auto& [path, text] : EmbeddedFiles()) {
      for (const std::string& line : path.ends_with(".py.in") ? Split(text, '\n') : Lines()) {
        if (line.starts_with('@')) found[name = line.substr(1)];
        if (!line.starts_with('@') && !line.starts_with("##")) found[name].push_back(line);
      }
    }
    for (auto& [unused, lines] : found) {
      while (!lines.empty() && lines.back().empty()) lines.pop_back();
    }
    return found;
  }();
  return sections;
}

bool Holds(const std::string& condition, const Blanks& blanks) {
  return std::ranges::all_of(Split(condition, ' '), [&](const std::string& term) {
    const bool negated = term.starts_with('!');
    const auto is_set = [&](const std::string& flag) { return blanks.Has(flag); };
    return negated != std::ranges::any_of(Split(term.substr(negated ? 1 : 0), '|'), is_set);
  });
}

std::string Substituted(std::string line, const Blanks& blanks) {
  for (size_t at = 0; (at = line.find('$', at)) != kNowhere;) {
    const size_t braces = line[at + 1] == '{' ? 1 : 0;
    const std::string name = NameAt(line, at + 1 + braces);
    const std::string& value = blanks.values.at(name);
    line.replace(at, 1 + name.size() + 2 * braces, value);
    at += value.size();
  }
  return line;
}

// Adds the names in `line` that are neither attributes nor the keywords of arguments.
void NoteNames(const std::string& line, std::set<std::string>& names) {
  const std::string code = CodeOf(line);
  for (size_t i = 0; i < code.size(); ++i) {
    const std::string name = NameAt(code, i);
    if (code[i + name.size()] != '=' && (i == 0 || code[i - 1] != '.')) names.insert(name);
    i += name.size();
  }
}

// The name that an unindented statement binds, or nothing.
std::string DefinedBy(const std::string& line) {
  const Names words = Split(line, ' ');
  if (words[0] == "def" || words[0] == "class") return NameAt(words[1], 0);
  return line.starts_with(NameAt(line, 0) + " = ") ? words[0] : "";
}

// What is left of "from a import b, c as d" or "import a.b, c". Nothing if no name is used.
Lines UsedImports(const std::string& line, const std::set<std::string>& used) {
  const size_t start = line.find("import ") + 6;
  Names items = Split(line.substr(start), ',');
  std::erase_if(
      items, [&](const auto& item) { return !used.contains(NameAt(Split(item, ' ').back(), 0)); });
  if (items.empty()) return {};
  const std::string names = Join(items, ",").substr(1);
  const bool fits = start + 1 + names.size() <= kColumnsMax;
  if (!fits && line.starts_with("import ")) {
    const size_t cut = names.rfind(", ", kColumnsMax - start - 1);
    return {"import " + names.substr(0, cut), "import " + names.substr(cut + 2)};
  }
  return {line.substr(0, start) + (fits ? " " + names : " (" + names + ")")};
}

// Breaks in the outermost brackets that allow it, and there as late as fits. A continuation is
// aligned with its bracket, unless that leaves it too little room.
Lines Broken(std::string line) {
  const size_t hanging = IndentOf(line) + (CodeOf(line).ends_with(':') ? 8 : 4);
  Lines lines;
  // For each open bracket, the indent of the lines that continue it.
  std::vector<size_t> open;
  while (line.size() > kColumnsMax) {
    const std::string code = CodeOf(line);
    size_t best = 0;
    size_t best_cost = kNowhere;
    std::vector<size_t> best_open;
    for (size_t i = IndentOf(line) + 1; i < code.size() && (i <= kColumnsMax || best == 0); ++i) {
      const bool opens = std::string_view("([{").find(code[i - 1]) != kNowhere;
      if (opens) open.push_back(i < kColumnsMax / 2 ? i : hanging + 4 * lines.size());
      if (std::string_view(")]}").find(code[i - 1]) != kNowhere) open.pop_back();
      const bool clause = code[i] == ' ' && Contains({"for", "if", "else"}, NameAt(code, i + 1));
      if (open.empty() || !(opens || clause || code.substr(i - 1, 2) == ", ")) continue;
      const size_t cost = 4 * open.size() + (clause                ? 0
                                             : !opens              ? 1
                                             : i < kColumnsMax / 2 ? 99
                                                                   : 2);
      if (cost <= best_cost) std::tie(best, best_cost, best_open) = std::tuple(i, cost, open);
    }
    if (best == 0 || best_open.back() >= best) break;
    open = best_open;
    lines.push_back(line.substr(0, best));
    line = std::string(open.back(), ' ') + line.substr(line.find_first_not_of(' ', best));
  }
  lines.push_back(line);
  return lines;
}

}  // namespace

Lines& operator+=(Lines& lines, const Lines& more) {
  lines.insert(lines.end(), more.begin(), more.end());
  return lines;
}

Lines Under(const std::string& head, const Lines& body) {
  Lines lines = {head};
  for (const std::string& line : body) lines.push_back("    " + line);
  return lines;
}

std::string PythonLiteral(const Json& value) {
  if (value.is_null() || value.is_boolean()) return DescribeValue(value);
  if (value.is_primitive()) return Dump(value);
  Names items;
  for (const auto& item : value.items()) {
    items.push_back((value.is_object() ? Dump(item.key()) + ": " : "") +
                    PythonLiteral(item.value()));
  }
  return value.is_object() ? "{" + Join(items, ", ") + "}" : "[" + Join(items, ", ") + "]";
}

bool IsIdentifier(const std::string& name) {
  static const Names keywords = Split(
      "False None True and as assert async await break class continue def del elif else except "
      "finally for from global if import in is lambda nonlocal not or pass raise return try while "
      "with yield",
      ' ');
  return !name.empty() && NameAt(name, 0) == name && std::isdigit(name[0]) == 0 &&
         !Contains(keywords, name);
}

void Blanks::Set(const std::string& flag, bool on) {
  flags.erase(flag);
  if (on) flags.insert(flag);
}

bool HasSection(std::string_view name) { return Sections().contains(name); }

Lines Expand(std::string_view section, const Blanks& blanks) {
  Lines lines;
  size_t dropped_indent = kNowhere;
  for (std::string line : Sections().at(std::string(section))) {
    const size_t indent = line.empty() ? 0 : IndentOf(line);
    if (dropped_indent != kNowhere && indent > dropped_indent) continue;
    const size_t at = line.find("  #? ");
    dropped_indent = at == kNowhere || Holds(line.substr(at + 5), blanks) ? kNowhere : indent;
    if (dropped_indent != kNowhere) continue;
    line = line.substr(0, at);
    if (line[indent] != '>') {
      lines.push_back(Substituted(line, blanks));
      continue;
    }
    const std::string name = line.substr(indent + 1);
    for (const auto& inner :
         blanks.blocks.contains(name) ? blanks.blocks.at(name) : Expand(name, blanks))
      lines.push_back(line.substr(0, indent) + inner);
  }
  return lines;
}

Lines Prune(const Lines& lines, const std::set<std::string>& only) {
  std::set<std::string> used;
  Lines kept;
  for (size_t start = lines.size(), end = start; start-- > 0;) {
    const std::string& head = lines[start];
    if (head.starts_with(' ')) continue;
    const Lines block(lines.begin() + start, lines.begin() + std::exchange(end, start));
    const std::string name = DefinedBy(head);
    const bool optional = !name.empty() && (only.empty() || only.contains(name));
    if (optional && !used.contains(name)) continue;
    const bool imports = head.starts_with("from ") || head.starts_with("import ");
    const Lines rest = imports ? UsedImports(head, used) : block;
    kept.insert(kept.begin(), rest.begin(), rest.end());
    for (const std::string& line : imports ? Lines() : block) NoteNames(line, used);
    if (optional) used.erase(name);
  }
  return kept;
}

std::string LayOut(const Lines& statements) {
  std::string text;
  for (const std::string& statement : statements) {
    if (!statement.empty() || !text.ends_with("\n\n")) text += Join(Broken(statement), "\n") + "\n";
  }
  return text;
}

}  // namespace shardcheck
