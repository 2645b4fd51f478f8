#include "harness/checkpoint/formats/torch_file.h"

#include <cstring>

#include "harness/checkpoint/formats/sniff.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr const char* kBigEndian = "it was saved on a big-endian machine, which is not supported";

// A persistent id is ("storage", class, key, device, count).
int64_t StorageWidth(Pickled id) {
  if (const ElementType* type = FindStorageType(id[1].Name())) return Info(type->dtype).size_bytes;
  return id[1].Named("QInt32Storage") ? 4 : 1;
}

int64_t StorageBytes(Pickled id) {
  const int64_t count = id[4].Int();
  if (count < 0 || count > INT64_MAX / 16) {
    throw BadInput(fmt::format("the size {} of storage '{}' overflows", count, id[2].Text()));
  }
  return count * StorageWidth(id);
}

}  // namespace

TorchFile::TorchFile(const FileRange& range) : TorchFile(range, "data") {}

TorchFile::TorchFile(const FileRange& range, const char* archive)
    : range_(range), archive_(archive) {
  const Container container = Sniff(range);
  if (container == Container::kLegacyTorch) {
    ReadLegacy(range);
    return;
  }
  if (container != Container::kZip) {
    throw BadInput("it is damaged, or torch.save did not write it: it has no zip header");
  }
  const ZipReader& zip = zip_.emplace(range);
  const std::optional<FileRange> data = zip.Find(fmt::format("{}.pkl", archive));
  if (!data) {
    throw BadInput(
        fmt::format("it is a zip without a data.pkl, so torch.save did not write it; it holds {}",
                    QuotedFew(zip.Names())));
  }
  const std::optional<FileRange> order = zip.Find("byteorder");
  if (order && order->size == 3) throw BadInput(kBigEndian);
  pickle_.emplace(*data);
}

// Five pickles: a magic number, a version, the machine, the object, and the storages' order.
void TorchFile::ReadLegacy(const FileRange& range) {
  FileRange rest = range;
  const auto skip = [&](int64_t count) { rest = rest.Part(count, rest.size - count, "a pickle"); };
  for (int i = 0; i < 3; ++i) {
    const Pickle preamble(rest);
    if (i == 2 && preamble.root().At("little_endian").Int() == 0) throw BadInput(kBigEndian);
    skip(preamble.size_bytes());
  }
  skip(pickle_.emplace(rest).size_bytes());
  const Pickle order(rest);
  skip(order.size_bytes());

  std::map<std::string_view, Pickled> ids;
  for (const Pickled id : pickle_->PersistentIds()) {
    if (id[0].Text() == "storage") ids.emplace(id[2].Text(), id);
  }
  for (size_t i = 0; i < order.root().size(); ++i) {
    const auto id = ids.find(order.root()[i].Text());
    if (id == ids.end()) throw BadInput("it lists a storage that no tensor uses");
    const std::string what = fmt::format("storage '{}'", id->first);
    int64_t count = 0;
    std::memcpy(&count, rest.Read(0, sizeof(count), what).data(), sizeof(count));
    if (count != id->second[4].Int()) {
      throw BadInput(fmt::format("{} has {} values, but its tensor expects {}", what, count,
                                 id->second[4].Int()));
    }
    const FileRange data = rest.Part(sizeof(count), StorageBytes(id->second), what);
    legacy_storages_.emplace(id->first, data);
    skip(static_cast<int64_t>(sizeof(count)) + data.size);
  }
  if (rest.size > 0) {
    throw BadInput(
        fmt::format("{} bytes follow its last storage: does it hold a second save?", rest.size));
  }
}

Storage TorchFile::FindStorage(Pickled id) const {
  if (id.size() < 5 || id[0].Text() != "storage" || (id.size() > 5 && !id[5].is_none())) {
    throw BadInput("its pickle has a persistent id that is not a whole storage");
  }
  const std::string_view key = id[2].Text();
  std::optional<FileRange> range;
  if (zip_) {
    range = zip_->Find(fmt::format("{}/{}", archive_, key));
  } else if (const auto found = legacy_storages_.find(key); found != legacy_storages_.end()) {
    range = found->second;
  }
  if (!range) throw BadInput(fmt::format("its storage '{}' is missing", key));
  return {FindStorageType(id[1].Name()),
          range->Part(0, StorageBytes(id), fmt::format("storage '{}'", key))};
}

}  // namespace shardcheck
