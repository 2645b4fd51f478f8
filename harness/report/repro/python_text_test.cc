#include "harness/report/repro/python_text.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(PythonLiteral, SpellsNestedConstantsAsPythonDoes) {
  EXPECT_EQ(PythonLiteral(ParseJson(R"({"a": [true, false, null, 1.0, -2], "b": {}})")),
            R"({"a": [True, False, None, 1.0, -2], "b": {}})");
}

TEST(PythonLiteral, TextStaysInsideItsQuotes) {
  EXPECT_EQ(PythonLiteral({{"\"", "null\\\n"}}), R"({"\"": "null\\\n"})");
}

}  // namespace
}  // namespace shardcheck
