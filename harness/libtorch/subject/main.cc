// The main() of a program that only holds subjects.

#include <cstdio>

#include "shardcheck/check.h"

int main(int argc, char** argv) {
  constexpr int kExitUsage = 2;
  shardcheck::ServeSubjects(argc, argv);
  std::fprintf(stderr, "This program holds subjects. Check them with: shardcheck run %s\n",
               argv[0]);
  return kExitUsage;
}
