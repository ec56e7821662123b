#pragma once

#include "cli/context.h"
#include "cli/options.h"

// Each returns the program's exit code.
namespace paddock::cli {

// run.cpp
Task<int> execute(Context& context, Run options);
Task<int> execute(Context& context, Exec options);
// serve.cpp
Task<int> execute(Context& context, Serve options);
// manage.cpp
Task<int> execute(Context& context, Create options);
Task<int> execute(Context& context, List options);
Task<int> execute(Context& context, Inspect options);
Task<int> execute(Context& context, Remove options);
Task<int> execute(Context& context, Env options);
// doctor.cpp
Task<int> execute(Context& context, Doctor options);

}  // namespace paddock::cli
