#include "harness/ranks/local/channel.h"

#include <unistd.h>

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(Channel, CarriesMoreThanASocketHoldsWithoutBlockingEitherEnd) {
  auto [ours, theirs] = SocketPair();
  Channel sender(std::move(ours));
  Channel receiver(std::move(theirs));
  const std::string blob = std::string(size_t{4} << 20, '\0') + "end";
  sender.Send(Pack({{"number", 1}}, blob));
  sender.Send(Pack({{"number", 2}}));
  EXPECT_NE(sender.Interest().events & POLLOUT, 0);

  std::vector<Message> messages;
  for (size_t turn = 0; turn < blob.size() && messages.size() < 2; ++turn) {
    sender.Receive();
    if (std::optional<Message> message = receiver.Receive()) messages.push_back(*message);
  }
  ASSERT_EQ(messages.size(), 2U);
  EXPECT_TRUE(messages[0].blob == blob);
  EXPECT_EQ(messages[1].fields.at("number"), 2);
  EXPECT_EQ(sender.Interest().events & POLLOUT, 0);
}

TEST(Channel, GivesADeadPeersWholeMessagesAndDropsItsLastPart) {
  auto [ours, theirs] = SocketPair();
  Channel receiver(std::move(ours));
  const std::string bytes = *Pack({{"number", 1}}) + *Pack({{"number", 2}}, "blob");
  ASSERT_EQ(write(theirs.number(), bytes.data(), bytes.size() - 1), std::ssize(bytes) - 1);
  theirs = Descriptor();

  EXPECT_EQ(receiver.Receive().value().fields.at("number"), 1);
  EXPECT_FALSE(receiver.Receive().has_value());
  EXPECT_TRUE(receiver.closed());
}

TEST(Channel, SendingToADeadPeerRaisesNoSignal) {
  Channel sender(SocketPair().first);
  sender.Send(Pack({{"number", 1}}));
  EXPECT_FALSE(sender.Receive().has_value());
  EXPECT_TRUE(sender.closed());
}

}  // namespace
}  // namespace shardcheck
