#include "api/e2b/build_request.h"

#include "api/e2b/template_names.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

// NOLINTBEGIN(readability-identifier-naming): they are the wire's.
struct RegistryLogin {
  std::string type;
  std::string username;
  std::string password;
  std::string serviceAccountJson;
};
BOOST_DESCRIBE_STRUCT(RegistryLogin, (), (type, username, password, serviceAccountJson))

struct BuildStep {
  std::string type;
  std::vector<std::string> args;
  std::string filesHash;
  bool force = false;
};
BOOST_DESCRIBE_STRUCT(BuildStep, (), (type, args, filesHash, force))

struct BuildStart {
  std::string fromImage;
  std::string fromTemplate;
  std::optional<RegistryLogin> fromImageRegistry;
  bool force = false;
  std::vector<BuildStep> steps;
  std::string startCmd;
  std::string readyCmd;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(BuildStart, (),
                      (fromImage, fromTemplate, fromImageRegistry, force, steps, startCmd, readyCmd))

std::optional<std::string> unless_blank(const std::string& text) {
  return sys::trim(text).empty() ? std::nullopt : std::optional(text);
}

model::FromRegistry image_with_login(const std::string& image, const std::optional<RegistryLogin>& login) {
  if (!login) return {.reference = image};
  if (login->type == "registry") return {image, login->username, login->password, std::nullopt};
  // Google's registries take a service account's key as a password.
  if (login->type == "gcp") return {image, "_json_key", login->serviceAccountJson, std::nullopt};
  if (login->type == "aws") {
    throw Error(ErrorKind::invalid,
                "this server does not exchange AWS keys for a registry login: use `fromImage` with the user "
                "name AWS, and the password that `aws ecr get-login-password` prints");
  }
  throw Error(ErrorKind::invalid, "there is no registry login of the type {}", sys::quote(login->type));
}

model::RecipeOrigin origin_of_build(const BuildStart& start) {
  if (start.fromImage.empty() == start.fromTemplate.empty())
    throw Error(ErrorKind::invalid, "a build needs exactly one of `fromImage` and `fromTemplate`");
  model::RecipeOrigin origin;
  if (const auto built_in = built_in_for_image(start.fromImage); built_in || start.fromImage.empty()) {
    origin.from_template = {built_in.value_or(start.fromTemplate)};
  } else {
    origin.from_oci_image = image_with_login(start.fromImage, start.fromImageRegistry);
  }
  return origin;
}

// The client has expanded a pattern, and sent only what matches. That keeps its place below the last folder
// before the first wildcard. Brackets are left to the step, as they are more often part of a name.
std::string copy_source_of(const std::string& source) {
  const std::size_t wildcard = source.find_first_of("*?{");
  const std::string path =
      wildcard == std::string::npos ? source : source.substr(0, source.rfind('/', wildcard) + 1);
  std::string plain = fs::path(path).lexically_normal();
  if (plain.size() > 1 && plain.ends_with('/')) plain.pop_back();
  if (plain.empty()) return ".";
  return plain.starts_with('-') ? "./" + plain : plain;
}

model::Step parse_build_step(const BuildStep& given) {
  const std::string type = sys::to_lower(given.type);
  std::vector<std::string> args = given.args;
  const auto takes = [&](std::size_t least, std::size_t most) {
    if (args.size() < least || args.size() > most)
      throw Error(ErrorKind::invalid, "{} takes from {} to {} arguments", given.type, least, most);
    args.resize(most);
  };
  model::Step step{.force = given.force};
  if (type == "run") {
    takes(1, 2);
    step.run = {args[0], unless_blank(args[1])};
  } else if (type == "copy") {
    takes(2, 4);
    step.copy = {upload_key_of(given.filesHash), copy_source_of(args[0]), args[1], unless_blank(args[2]),
                 unless_blank(args[3])};
  } else if (type == "env") {
    if (args.size() % 2 != 0) throw Error(ErrorKind::invalid, "ENV takes pairs of a name and a value");
    model::Environment& vars = step.env.emplace().vars;
    for (std::size_t i = 0; i < args.size(); i += 2) vars[args[i]] = args[i + 1];
  } else if (type == "workdir") {
    takes(1, 1);
    step.workdir = {args[0]};
  } else if (type == "user") {
    takes(1, 2);
    step.user = {args[0], args[1] == "true"};
  } else {
    throw Error(ErrorKind::invalid, "the type {} is none of RUN, COPY, ENV, WORKDIR and USER",
                sys::quote(given.type));
  }
  return step;
}

// Templates on E2B's interpreter must name this. Ours starts by itself.
bool only_starts_interpreter(std::string_view command) {
  command = sys::trim(command);
  return command == "/root/.jupyter/start-up.sh" || command == "sudo /root/.jupyter/start-up.sh";
}

}  // namespace

model::BuildRequest parse_build_start(const json::object& body) {
  const auto start = sys::from_json<BuildStart>(body);
  model::BuildRequest request{.recipe = {.origin = origin_of_build(start)},
                              .force = start.force,
                              .furnishing = {{unless_blank(start.startCmd), unless_blank(start.readyCmd)}}};
  if (request.recipe.origin.from_template && only_starts_interpreter(start.startCmd))
    request.furnishing->start.reset();
  std::vector<model::Step>& steps = request.recipe.steps;
  try {
    for (const BuildStep& step : start.steps) steps.push_back(parse_build_step(step));
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "step {}: {}", steps.size() + 1, error.what());
  }
  return request;
}

std::string upload_key_of(const std::string& files_hash) {
  if (files_hash.size() == 64 && sys::is_lower_hex(files_hash)) return "e2b-" + files_hash;
  throw Error(ErrorKind::invalid, "the files' hash must be 64 lower-case hexadecimal digits");
}

}  // namespace paddock::api::e2b
