// A Fast DDS node with the default transports.
//
//   dds_node crowd N make N nodes, print "ready", and wait to be killed
//   dds_node talk    publish until killed
//   dds_node listen  print "done" at the first message, or exit with 1 after 20 s with none
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fastdds/dds/domain/DomainParticipant.hpp>
#include <fastdds/dds/domain/DomainParticipantFactory.hpp>
#include <fastdds/dds/publisher/DataWriter.hpp>
#include <fastdds/dds/publisher/Publisher.hpp>
#include <fastdds/dds/subscriber/DataReader.hpp>
#include <fastdds/dds/subscriber/Subscriber.hpp>

using namespace eprosima::fastdds::dds;
using eprosima::fastrtps::rtps::InstanceHandle_t;
using eprosima::fastrtps::rtps::SerializedPayload_t;

struct Ping : TopicDataType {
    enum { BYTES = 8 };
    Ping() {
        setName("Ping");
        m_typeSize = BYTES;
        m_isGetKeyDefined = false;
    }
    bool serialize(void *, SerializedPayload_t *payload) override {
        memset(payload->data, 0, payload->length = BYTES);
        return true;
    }
    bool deserialize(SerializedPayload_t *, void *) override { return true; }
    std::function<uint32_t()> getSerializedSizeProvider(void *) override {
        return [] { return BYTES; };
    }
    void *createData() override { return new int; }
    void deleteData(void *data) override { delete static_cast<int *>(data); }
    bool getKey(void *, InstanceHandle_t *, bool) override { return false; }
};

int main(int count, char **arguments) {
    setlinebuf(stdout);
    auto factory = DomainParticipantFactory::get_instance();
    if (count == 3) {
        // A hundred nodes that discover each other take more than two cores.
        auto quiet = PARTICIPANT_QOS_DEFAULT;
        auto &discovery = quiet.wire_protocol().builtin.discovery_config;
        discovery.ignoreParticipantFlags = eprosima::fastrtps::rtps::FILTER_SAME_PROCESS;
        for (int left = atoi(arguments[2]); left; left--)
            if (!factory->create_participant(0, quiet)) return 2;
        puts("ready");
        return pause();
    }
    auto node = factory->create_participant(0, PARTICIPANT_QOS_DEFAULT);
    if (count != 2 || !node) return 2;
    TypeSupport(new Ping).register_type(node);
    auto topic = node->create_topic("pings", "Ping", TOPIC_QOS_DEFAULT);
    if (!strcmp(arguments[1], "talk")) {
        auto writer = node->create_publisher(PUBLISHER_QOS_DEFAULT)->create_datawriter(topic, DATAWRITER_QOS_DEFAULT);
        for (int ping = 0;; usleep(100000)) writer->write(&ping);
    }
    auto reader = node->create_subscriber(SUBSCRIBER_QOS_DEFAULT)->create_datareader(topic, DATAREADER_QOS_DEFAULT);
    bool heard = reader->wait_for_unread_message({20, 0});
    puts(heard ? "done" : "heard nothing");
    _exit(!heard);
}
