#include "harness/core/base/text.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(Printable, SpellsOutControlCharacters) {
  EXPECT_EQ(Printable("\x1b[2J\r\x7f"), "\\x1b[2J\\x0d\\x7f");
  EXPECT_EQ(Printable("\xc2\x9b"), "\\u009b");
  EXPECT_EQ(Printable("a\x9b"), "a\\x9b");
}

TEST(Printable, KeepsNewlinesAndOtherScripts) {
  EXPECT_EQ(Printable("größe ·\n重"), "größe ·\n重");
}

TEST(ShellWord, QuotesOnlyWhatAShellWouldChange) {
  EXPECT_EQ(ShellWord("out/a-1/case.json"), "out/a-1/case.json");
  EXPECT_EQ(ShellWord(""), "''");
  EXPECT_EQ(ShellWord("$HOME/a b"), "'$HOME/a b'");
  EXPECT_EQ(ShellWord("it's"), R"('it'\''s')");
}

TEST(FileName, CannotLeaveItsFolder) { EXPECT_EQ(FileName("../a-b c"), "___a-b_c"); }

TEST(Numbered, JoinsRuns) { EXPECT_EQ(Numbered("row", Ranks{0, 1, 2, 7}), "rows 0-2, 7"); }

TEST(Abridged, NeverCutsACharacterInHalf) { EXPECT_EQ(Abridged("aöb", 2), "a..."); }

}  // namespace
}  // namespace shardcheck
