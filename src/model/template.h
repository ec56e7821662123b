#pragma once

#include <array>
#include <memory>

#include "model/operation.h"
#include "model/recipe.h"

// Templates, as they are recorded.
namespace paddock::model {

constexpr const char* kBaseTemplate = "base";
constexpr const char* kInterpreterTemplate = "code-interpreter-v1";
constexpr const char* kBuilderTemplate = "dockerfile-builder";
constexpr const char* kMcpGatewayTemplate = "mcp-gateway";
constexpr std::array<std::string_view, 4> kBuiltInTemplates{kBaseTemplate, kInterpreterTemplate,
                                                            kMcpGatewayTemplate, kBuilderTemplate};

constexpr std::string_view kImagePinPrefix = "image-";

// The proper name of the built-in template that `name` stands for, if any.
std::optional<std::string> built_in_named(std::string_view name);

// A built-in template's own app, which stays when a template made from it names start commands.
bool is_built_in(const App& app);

// A template at one point of its making.
struct Stage {
  std::string image;                // A pin: read-only disks, and a kernel.
  std::optional<SavedState> steps;  // The writable disk above those, once a step has written to it.
  Defaults defaults;
  std::vector<App> apps;
  // The bytes that each step on the way has stored, under a name that all stages which share them have too.
  std::map<std::string, std::uint64_t> parts;
  std::optional<std::vector<std::string>> missing_tools;  // Set once it has been furnished.

  std::uint64_t size_bytes() const;
};
BOOST_DESCRIBE_STRUCT(Stage, (), (image, steps, defaults, apps, parts, missing_tools))

// What one build made. It never changes.
struct Release {
  std::string id;
  std::string tenant;
  std::string name;  // Its template's.
  std::string digest;
  std::string image;  // The pin that sandboxes run. It is put together from the stage when it is needed.
  Stage stage;
  Resources resources;    // For sandboxes that ask for none.
  NetworkPolicy network;  // For its apps, while they start.
  Time created_at;
};
BOOST_DESCRIBE_STRUCT(Release, (), (id, tenant, name, digest, image, stage, resources, network, created_at))

// What a sandbox is made from.
struct TemplateSource {
  std::string image = kBaseTemplate;       // A pin, or the name of a built-in template.
  std::shared_ptr<const Release> release;  // If the pin is one's.

  // What is not asked for is the release's own.
  Resources complete(Resources asked) const;
};

struct Tagging {
  std::string build_id;
  Time at;
};
BOOST_DESCRIBE_STRUCT(Tagging, (), (build_id, at))

struct Template {
  std::string tenant;
  std::string name;
  std::optional<std::string> description;
  std::map<std::string, std::string> tags;  // Each names a release, by its id.
  Time created_at;
  Time updated_at;
  // The release that each build made, by their ids. Builds that come out the same share one.
  std::map<std::string, std::string> builds;
  std::map<std::string, Tagging> taggings;  // By tag.
};
BOOST_DESCRIBE_STRUCT(Template, (),
                      (tenant, name, description, tags, created_at, updated_at, builds, taggings))

Needs needs_of(const std::string& tenant, const Stage& stage);
Needs needs_of(const Release& release);

// For clients that take the account `user`, sudo and bash for granted: the origin is given those, and every
// command of the build runs in a login shell.
struct Furnishing {
  std::optional<std::string> start;  // As those of an `App`, with the user and folder of the last step.
  std::optional<std::string> ready;
};

struct BuildRequest {
  Recipe recipe;
  std::vector<std::string> tags{"latest"};
  Resources resources;                   // Of the build's VM, and the release's own.
  std::optional<NetworkPolicy> network;  // Unset: the public internet, with TLS passed through.
  bool force = false;                    // Uses nothing from the cache.
  std::optional<Furnishing> furnishing{};
};

enum class BuildState : std::uint8_t { queued, running, succeeded, failed, canceled };
BOOST_DESCRIBE_ENUM(BuildState, queued, running, succeeded, failed, canceled)

constexpr const char* kOriginStep = "base";
constexpr const char* kLastStep = "finalize";

struct Build {
  std::string id;  // Also the name of its VM in the egress log.
  std::string tenant;
  std::string name;  // Its template's.
  BuildState state = BuildState::queued;
  std::vector<std::string> tags;
  std::string step;      // The one that runs, or that failed: one of the two above, or a number from 1.
  std::string progress;  // What that is doing, while it runs.
  std::optional<Problem> problem;  // Its message names the step, and ends with the last of its output.
  std::optional<std::string> release_id;
  std::optional<std::string> digest;
  std::int64_t cached_steps = 0;
  std::int64_t vms_started = 0;
  Time created_at;
  std::optional<Time> completed_at;
  Size size;
  bool awaits_recipe = false;  // While it is queued.
};
BOOST_DESCRIBE_STRUCT(Build, (),
                      (id, tenant, name, state, tags, step, progress, problem, release_id, digest,
                       cached_steps, vms_started, created_at, completed_at, size, awaits_recipe))

enum class LogLevel : std::uint8_t { output, info, warning, error };
BOOST_DESCRIBE_ENUM(LogLevel, output, info, warning, error)

struct BuildLine {
  Time at;
  std::string step;
  LogLevel level = LogLevel::info;
  std::string text;  // UTF-8, with no control characters but tabs.
};
BOOST_DESCRIBE_STRUCT(BuildLine, (), (at, step, level, text))

// How many warm VMs to keep of one template and size. Between the two, their number follows demand.
struct PoolRule {
  std::string id;
  std::string tenant;
  std::string template_ref;  // With a tag, it follows that.
  Resources resources;
  std::int64_t min_ready = 0;
  std::int64_t max_ready = 0;
  bool enabled = true;
};
BOOST_DESCRIBE_STRUCT(PoolRule, (), (id, tenant, template_ref, resources, min_ready, max_ready, enabled))

}  // namespace paddock::model
