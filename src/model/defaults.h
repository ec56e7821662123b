#pragma once

#include "model/process.h"

namespace paddock::model {

// What a template gives commands that name none of their own.
struct Defaults {
  std::string user = "root";  // A name or a number, perhaps with ":" and a group.
  Environment env;
  std::optional<std::string> workdir;  // Unset: the user's home.
};
BOOST_DESCRIBE_STRUCT(Defaults, (), (user, env, workdir))

// A program that is running when a sandbox begins. Both commands are for the shell.
struct App {
  std::string start;
  std::optional<std::string> ready;  // Repeated until it succeeds.
  std::optional<std::string> user;
  std::optional<std::string> workdir;
  std::int64_t ready_timeout_seconds = 600;
};
BOOST_DESCRIBE_STRUCT(App, (), (start, ready, user, workdir, ready_timeout_seconds))

}  // namespace paddock::model
