#include "image/kernel.h"
#include "image/recipes.h"
#include "model/template.h"
#include "support.h"

namespace paddock::test {
namespace {

TEST(BuiltInTemplates, EachHasARecipe) {
  for (const std::string_view name : model::kBuiltInTemplates)
    EXPECT_TRUE(image::recipe_of(name).folder_name().starts_with(std::string(name) + "-"));
  EXPECT_TRUE(contains(error_of([] { image::recipe_of("other"); }), "no built-in template"));
}

TEST(Kernel, ModulesComeAfterWhatTheyNeed) {
  const auto modules = image::boot_modules(
      "k/other.ko.xz: k/overlay.ko.xz\nk/virtio_net.ko.xz: k/net_failover.ko.xz k/failover.ko.xz\n"
      "k/overlay.ko.xz: k/failover.ko.xz\n");
  EXPECT_EQ(modules, (std::vector<std::string>{"k/failover.ko.xz", "k/net_failover.ko.xz",
                                               "k/virtio_net.ko.xz", "k/overlay.ko.xz"}));
}

TEST(Kernel, SomethingElseIsRefused) {
  EXPECT_TRUE(contains(error_of([] { image::unpack_kernel(std::string(5000, '\x7f')); }), "known format"));
}

}  // namespace
}  // namespace paddock::test
