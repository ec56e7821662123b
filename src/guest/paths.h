#pragma once

#include <sys/stat.h>

#include "guest/accounts.h"
#include "model/file.h"
#include "sys/error.h"
#include "sys/files.h"

namespace paddock::guest {

// For this thread alone, and for good. A privileged one keeps root's rights.
void become(const Account& account, bool privileged = false);

// Absolute, and with no slash at its end.
std::string resolve(const Account& account, std::string_view path);

model::FileInfo describe(const std::string& path, const struct stat& status);

template <class Result>
Result check_path(Result result, const char* action, const std::string& path) {
  if (result >= 0) return result;
  const int cause = errno;
  throw Error::system(cause, fmt::format("{} {}", action, sys::quote(path)));
}

// With its parents. False if it was there.
bool make_folders(const std::string& path);

}  // namespace paddock::guest
