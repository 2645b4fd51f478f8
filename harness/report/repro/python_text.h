// Writes Python source from the templates in this folder.
//
// A template is made of sections, each of which begins with a line "@name". In a section:
//
//   ## text          is a note, which is dropped.
//   $name, ${name}   becomes a value. A value is never read as part of the template.
//   >name            becomes the block of that name, or else the section, at the same indent.
//   ...  #? a !b c|d stays, with the lines indented under it, only if the flag a is set, b is not,
//                    and c or d is. "!c|d" asks for neither.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/base/json.h"

namespace shardcheck {

// Statements, each on one line however long it is, and indented as they will stand.
using Lines = std::vector<std::string>;

Lines& operator+=(Lines& lines, const Lines& more);
// `body` under the statement `head`, such as "if rank == 0:".
Lines Under(const std::string& head, const Lines& body);

// `value` as a Python expression on one line.
std::string PythonLiteral(const Json& value);
// Whether `name` can follow a dot, or name an argument.
bool IsIdentifier(const std::string& name);

// What a section is filled in with.
struct Blanks {
  std::set<std::string> flags;
  std::map<std::string, std::string> values;
  std::map<std::string, Lines> blocks;

  bool Has(const std::string& flag) const { return flags.contains(flag); }
  void Set(const std::string& flag, bool on = true);
};

bool HasSection(std::string_view name);
// Requires that the section exists, and that `blanks` has every value that its kept lines name.
Lines Expand(std::string_view section, const Blanks& blanks);

// Drops the unindented imports, definitions and assignments that nothing after them uses. If
// `only` has names, all others stay.
Lines Prune(const Lines& lines, const std::set<std::string>& only = {});

// Breaks statements that are wider than 100 columns, and leaves no two blank lines in a row.
std::string LayOut(const Lines& statements);

}  // namespace shardcheck
