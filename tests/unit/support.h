#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "sys/files.h"
#include "sys/ids.h"
#include "sys/task.h"

namespace paddock::test {

// Seeded, so that a failure repeats. RC_PARAMS chooses other seeds and counts.
template <class Property>
void expect_always(Property property) {
  ::setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  const auto result = rc::detail::checkTestable(property);
  std::ostringstream report;
  printResultMessage(result, report);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << report.str();
}

// From `least` up to and with `most`, whatever the size of the case.
inline std::size_t pick(std::size_t least, std::size_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

// The message of the error that `action` throws, or nothing.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

struct TemporaryFolder : sys::TemporaryFolder {
  TemporaryFolder() : sys::TemporaryFolder(fs::temp_directory_path() / sys::make_id("paddock-test-")) {}
};

template <class T>
Task<> store_result(Task<T> task, std::optional<T>& result) {
  result.emplace(co_await std::move(task));
}

template <class T>
T await(Loop& loop, Task<T> task) {
  std::optional<T> result;
  sys::run(loop, store_result(std::move(task), result));
  return std::move(result).value();
}

}  // namespace paddock::test
