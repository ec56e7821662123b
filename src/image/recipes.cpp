#include "image/recipes.h"

#include "image/kernel.h"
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
    "openssh-client,sudo,passwd,procps,iproute2,less,xz-utils,unzip,netbase,vim,tmux,mount";
constexpr std::string_view kInterpreterPackages =
    "python3-ipykernel,jupyter-client,jupyter-server,python3-numpy,python3-pandas,python3-matplotlib,"
    "python3-scipy,python3-sklearn,python3-openpyxl";

struct Ingredients {
  std::string_view variant;
  std::vector<std::string_view> packages;
  bool is_lean = false;
  // Of setup/. Shell scripts are run, and the others go in /usr/lib/paddock.
  std::vector<std::string_view> files;
};

std::string hook_for(std::string_view file, std::string_view moment = "customize") {
  const auto* found =
      std::ranges::find_if(embedded::setup_files, [&](auto& one) { return one.first == file; });
  if (found == std::end(embedded::setup_files))
    throw Error(ErrorKind::internal, "this program was built without src/image/setup/{}", file);
  const std::string action =
      file.ends_with(".sh")
          ? "sh"
          : fmt::format("sh -c 'mkdir -p /usr/lib/paddock && cat >/usr/lib/paddock/{}'", file);
  return fmt::format("--{}-hook=chroot \"$1\" {} <<'END'\n{}END", moment, action, found->second);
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
                               {"bash", "-l", "-c", "echo"},
                               {"sh", "-c", "echo"},
                               {"echo"}}},
      .has_modules_layer = true};
}

BuiltInRecipe interpreter_recipe() {
  Manifest manifest = base_recipe().manifest;
  manifest.warm_up.insert(manifest.warm_up.begin(), {"python3", "-c", "import numpy"});
  return {.name = model::kInterpreterTemplate,
          .command = mmdebstrap_command({.variant = "apt",
                                         .packages = {kBasePackages, kInterpreterPackages},
                                         .is_lean = true,
                                         .files = {"base.sh", "kernel.py", "kernel.js", "interpreter.sh"}}),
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
  const std::string all = fmt::format("{} {} {}", sys::encode(command), sys::encode(manifest), kBootModules);
  return fmt::format("{}-{}", name, sys::sha256_hex(all).substr(0, 16));
}

BuiltInRecipe recipe_of(std::string_view name) {
  if (name == model::kBaseTemplate) return base_recipe();
  if (name == model::kInterpreterTemplate) return interpreter_recipe();
  if (name == model::kBuilderTemplate) return builder_recipe();
  throw Error(ErrorKind::not_found, "there is no built-in template named {}", sys::quote(name));
}

}  // namespace paddock::image
