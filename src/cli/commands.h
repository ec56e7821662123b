#pragma once

#include "cli/client.h"
#include "cli/options.h"

// Each returns the program's exit code.
namespace paddock::cli {

// run.cpp
Task<int> execute(Context& context, Run options);
Task<int> execute(Context& context, Exec options);
Task<int> execute(Context& context, Shell options);
// serve.cpp
Task<int> execute(Context& context, Serve options);
// manage.cpp
Task<int> execute(Context& context, Create options);
Task<int> execute(Context& context, List options);
Task<int> execute(Context& context, Inspect options);
Task<int> execute(Context& context, Remove options);
Task<int> execute(Context& context, Env options);
// actions.cpp
Task<int> execute(Context& context, ActionCommand options);

// snapshot.cpp
Task<int> execute(Context& context, SnapshotCommand options);

// disk_image.cpp
Task<int> execute(Context& context, SetupXfs options);

// egress.cpp
Task<int> execute(Context& context, EgressLog options);
Task<int> execute(Context& context, EgressShow options);
Task<int> execute(Context& context, EgressEdit options);
Task<int> execute(Context& context, EgressSet options);
Task<int> execute(Context& context, EgressProfiles options);

// selftest.cpp
Task<int> execute(Context& context, EgressSelftest options);

// secret.cpp
Task<int> execute(Context& context, SecretSet options);
Task<int> execute(Context& context, SecretList options);
Task<int> execute(Context& context, SecretRemove options);

// template.cpp
Task<int> execute(Context& context, TemplateCommand options);

// tenant.cpp
Task<int> execute(Context& context, TenantCommand options);

// volume.cpp
Task<int> execute(Context& context, VolumeCommand options);

// copy.cpp
Task<int> execute(Context& context, Copy options);
// Carries out a new sandbox's --copy flags.
Task<> copy_in(Context& context, ApiClient& api, std::string sandbox_id, std::vector<std::string> copies,
               std::optional<std::string> user = std::nullopt);

// forward.cpp
Task<int> execute(Context& context, Forward options);

// port.cpp
Task<int> execute(Context& context, PortCommand options);

// logs.cpp
Task<int> execute(Context& context, Logs options);

// stats.cpp
Task<int> execute(Context& context, Stats options);

// complete.cpp
Task<int> execute(Context& context, Complete options);

// mcp.cpp
Task<int> execute(Context& context, Mcp options);

// doctor.cpp
Task<int> execute(Context& context, Doctor options);

}  // namespace paddock::cli
