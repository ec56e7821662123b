#pragma once

#include "model/defaults.h"
#include "sys/json.h"

// How a template is made. Its JSON is what the API takes. An `upload` is the key of a file that was sent
// ahead.
namespace paddock::model {

struct FromTemplate {
  std::string base;
};
BOOST_DESCRIBE_STRUCT(FromTemplate, (), (base))

// An image that the server fetches from a registry. The login is never stored.
struct FromRegistry {
  std::string reference;
  std::optional<std::string> username;
  std::optional<std::string> password;
  std::optional<std::string> base;  // SPACE takes its kernel from that template. Here there is only one.
};
BOOST_DESCRIBE_STRUCT(FromRegistry, (), (reference, username, password, base))

// An OCI image, by the digests of its blobs: "sha256:" and 64 digits, which are also their uploads' keys.
struct ImageBlobs {
  std::string config;
  std::vector<std::string> layers;  // The lowest first.
};
BOOST_DESCRIBE_STRUCT(ImageBlobs, (), (config, layers))

struct FromDockerfile {
  std::string upload;  // The context, as a tar archive.
  std::string file = "Dockerfile";
  Environment args;
  std::optional<std::string> target;
};
BOOST_DESCRIBE_STRUCT(FromDockerfile, (), (upload, file, args, target))

struct NoOptions {};
BOOST_DESCRIBE_STRUCT(NoOptions, (), ())

// Exactly one is set.
struct RecipeOrigin {
  std::optional<FromTemplate> from_template;
  std::optional<NoOptions> from_scratch;  // As from `base`.
  std::optional<FromRegistry> from_oci_image;
  std::optional<ImageBlobs> from_uploaded_image;
  std::optional<FromDockerfile> from_dockerfile;
};
BOOST_DESCRIBE_STRUCT(RecipeOrigin, (),
                      (from_template, from_scratch, from_oci_image, from_uploaded_image, from_dockerfile))

struct RunStep {
  std::string command;
  std::optional<std::string> user;
};
BOOST_DESCRIBE_STRUCT(RunStep, (), (command, user))

// As in a Dockerfile: a folder's content is merged into the target, and a target that ends in "/" is a
// folder.
struct CopyStep {
  std::string upload;        // A tar archive, gzipped or not.
  std::string source = ".";  // A path or a glob in it.
  std::string target;
  std::optional<std::string> owner;  // Unset: the current user.
  std::optional<std::string> mode;   // In octal.
};
BOOST_DESCRIBE_STRUCT(CopyStep, (), (upload, source, target, owner, mode))

struct EnvStep {
  Environment vars;  // $NAME and ${NAME} are those from before the step.
};
BOOST_DESCRIBE_STRUCT(EnvStep, (), (vars))

// It is made if it is missing, for the current user.
struct WorkdirStep {
  std::string path;
};
BOOST_DESCRIBE_STRUCT(WorkdirStep, (), (path))

// The account is made if it is missing.
struct UserStep {
  std::string name;
  bool sudo = false;
};
BOOST_DESCRIBE_STRUCT(UserStep, (), (name, sudo))

enum class PackageManager : std::uint8_t { apt, apk, pip, npm };
BOOST_DESCRIBE_ENUM(PackageManager, apt, apk, pip, npm)

struct PackageStep {
  PackageManager manager = PackageManager::apt;
  std::vector<std::string> packages;
};
BOOST_DESCRIBE_STRUCT(PackageStep, (), (manager, packages))

struct PlaywrightStep {
  std::vector<std::string> browsers{"chromium"};
};
BOOST_DESCRIBE_STRUCT(PlaywrightStep, (), (browsers))

struct RuntimeStep {
  std::vector<App> apps;
};
BOOST_DESCRIBE_STRUCT(RuntimeStep, (), (apps))

// Exactly one is set, beside `force`.
struct Step {
  std::optional<RunStep> run;
  std::optional<CopyStep> copy;
  std::optional<EnvStep> env;
  std::optional<WorkdirStep> workdir;
  std::optional<UserStep> user;
  std::optional<PackageStep> package_install;
  std::optional<PlaywrightStep> playwright_install;
  std::optional<RuntimeStep> set_runtime;
  std::optional<NoOptions> clear_runtime;
  bool force = false;  // From here on the cache is not used.
};
BOOST_DESCRIBE_STRUCT(Step, (),
                      (run, copy, env, workdir, user, package_install, playwright_install, set_runtime,
                       clear_runtime, force))

struct Recipe {
  RecipeOrigin origin;
  std::vector<Step> steps;
};
BOOST_DESCRIBE_STRUCT(Recipe, (), (origin, steps))

// Refuses unknown keys at every depth, as a mistyped one would silently change what is built.
Recipe parse_recipe(const json::value& source);
// Throws about the first thing that is wrong, with its step.
void validate(const Recipe& recipe);
void validate(const std::vector<App>& apps);
void validate(const ImageBlobs& image);
void validate(const Defaults& defaults);
// A digest, or a hash of the sender's choice, such as one that leaves out files' times.
void validate_upload_key(std::string_view key);
bool is_digest(std::string_view text);
std::vector<std::string> uploads_of(const Recipe& recipe);

}  // namespace paddock::model
