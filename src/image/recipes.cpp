#include "image/recipes.h"

#include "image/interpreter_files.h"
#include "image/kernel.h"
#include "image/mcp_gateway_files.h"
#include "image/setup_files.h"
#include "model/template.h"
#include "sys/crypto.h"

namespace paddock::image {
namespace {

// tiny-initramfs is the lightest way to satisfy the kernel's package. We bring our own initramfs.
constexpr std::string_view kCommonPackages =
    "ca-certificates,git,kmod,tiny-initramfs,linux-image-cloud-amd64";
constexpr std::string_view kBasePackages =
    "bash,python3,python3-pip,python3-venv,python3-dev,python-is-python3,nodejs,npm,g++,make,curl,"
    "openssh-client,sudo,passwd,procps,iproute2,less,xz-utils,unzip,netbase,vim,tmux,mount,"
    "wget,zip,bzip2,patch,jq,pkgconf";
constexpr std::string_view kInterpreterPackages =
    "python3-ipykernel,jupyter-client,jupyter-server,python3-numpy,python3-pandas,python3-matplotlib,"
    "python3-scipy,python3-sklearn,python3-openpyxl,python3-xlrd,python3-seaborn,python3-requests";

struct Ingredients {
  std::string_view variant;
  std::vector<std::string_view> packages;
  bool is_lean = false;
  std::vector<std::string_view> files;  // Scripts of setup/.
};

std::string_view setup_script(std::string_view file) {
  const auto* found =
      std::ranges::find_if(embedded::setup_files, [&](auto& one) { return one.first == file; });
  if (found == std::end(embedded::setup_files))
    throw Error(ErrorKind::internal, "this program was built without src/image/setup/{}", file);
  return found->second;
}

std::string hook_for(std::string_view file, std::string_view moment = "customize") {
  return fmt::format("--{}-hook=chroot \"$1\" sh <<'END'\n{}END", moment, setup_script(file));
}

std::vector<std::string> layer_command(const char* folder,
                                       std::span<const std::pair<std::string_view, std::string_view>> files) {
  std::vector<std::string> command{"sh", "-c", std::string(setup_script("layer.sh")), "layer.sh", folder};
  for (const auto& [name, content] : files)
    command.insert(command.end(), {std::string(name), std::string(content)});
  return command;
}

std::vector<std::string> mmdebstrap_command(const Ingredients& ingredients) {
  std::vector<std::string> command{
      "mmdebstrap", "--verbose",
      // Mounts stay in a namespace, so an interrupted run leaves none on the host.
      "--mode=unshare", fmt::format("--variant={}", ingredients.variant), "--architectures=amd64",
      "--format=tar", "--aptopt=Acquire::Retries \"3\"", "--dpkgopt=force-unsafe-io",
      fmt::format("--include={}", kCommonPackages)};
  for (const auto packages : ingredients.packages) command.push_back(fmt::format("--include={}", packages));
  if (ingredients.is_lean) command.push_back(hook_for("lean.sh", "essential"));
  for (const auto file : ingredients.files) command.push_back(hook_for(file));
  command.insert(command.end(), {hook_for("last.sh"), "trixie", "-"});
  return command;
}

BuiltInRecipe base_recipe() {
  return {
      .name = model::kBaseTemplate,
      .command = mmdebstrap_command({.variant = "apt", .packages = {kBasePackages}, .files = {"base.sh"}}),
      .manifest = {.defaults = {.user = "user"},
                   .warm_up = {{"python3", "-c", "print(1)"},
                               {"echo"},
                               // The last is rehearsed, so it has both an SDK's command and a plain one.
                               {"sh", "-c", "bash -l -c echo; exec echo"}}},
      .has_modules_layer = true};
}

BuiltInRecipe interpreter_recipe() {
  const BuiltInRecipe root{.name = "code-interpreter-root",
                           .command = mmdebstrap_command({.variant = "apt",
                                                          .packages = {kBasePackages, kInterpreterPackages},
                                                          .is_lean = true,
                                                          .files = {"base.sh", "interpreter.sh"}})};
  Manifest manifest = base_recipe().manifest;
  const std::string folder = "/usr/lib/paddock/interpreter/";
  manifest.warm_up.push_back({folder + "warm-up.sh", "javascript", "python"});
  manifest.warm_up.push_back({folder + "warm-up.sh", "python"});
  manifest.apps = {
      {.start = folder + "start.sh", .ready = "curl -fs 127.0.0.1:49999/health", .user = "root"}};
  return {.name = model::kInterpreterTemplate,
          .beneath = std::make_shared<BuiltInRecipe>(root),
          .command = layer_command("interpreter", embedded::interpreter_files),
          .manifest = std::move(manifest)};
}

BuiltInRecipe mcp_gateway_recipe() {
  Manifest manifest = base_recipe().manifest;
  manifest.apps = {{.start = "/usr/lib/paddock/mcp-gateway/start.sh",
                    .ready = "test -S /run/mcp-gateway.sock",
                    .user = "root"}};
  return {.name = model::kMcpGatewayTemplate,
          .beneath = std::make_shared<BuiltInRecipe>(base_recipe()),
          .command = layer_command("mcp-gateway", embedded::mcp_gateway_files),
          .manifest = std::move(manifest)};
}

BuiltInRecipe builder_recipe() {
  return {.name = model::kBuilderTemplate,
          .command = mmdebstrap_command({.variant = "essential",
                                         .packages = {"buildah,crun,netavark"},
                                         .is_lean = true,
                                         .files = {"builder.sh"}}),
          .manifest = {.warm_up = {{"buildah", "--version"}, {"sh", "-c", "echo"}}}};
}

}  // namespace

std::string BuiltInRecipe::folder_name() const {
  std::string all = fmt::format("{} {} {}", sys::encode(command), sys::encode(manifest), kBootModules);
  if (beneath) all += beneath->folder_name();
  return fmt::format("{}-{}", name, sys::sha256_hex(all).substr(0, 16));
}

BuiltInRecipe recipe_of(std::string_view name) {
  if (name == model::kBaseTemplate) return base_recipe();
  if (name == model::kInterpreterTemplate) return interpreter_recipe();
  if (name == model::kMcpGatewayTemplate) return mcp_gateway_recipe();
  if (name == model::kBuilderTemplate) return builder_recipe();
  throw Error(ErrorKind::not_found, "there is no built-in template named {}", sys::quote(name));
}

}  // namespace paddock::image
