package config_test

import (
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func withBindings(bindings string) string {
	return "defaults: {buffer: {max_length: 1, dead_letter_exchange: d}}\n" +
		withLinks("from: {cluster: eu, exchange: x, bindings: "+bindings+"}, to: {cluster: us}")
}

func TestAMisspeltFollowIsRefusedAndTheKeyCanStillBeWritten(t *testing.T) {
	for _, word := range []string{"Follow", "FOLLOW", "folow", "follows", "follwo", "fallow", "follow "} {
		wantOne(t, refusal(t, withBindings("'"+word+"'"), at("")), "write bindings: follow|[{key: ")
		cfg := load(t, withBindings("[{key: '"+word+"'}]"), at(""))
		equal(t, word, cfg.Links[0].From.Bindings, []config.Binding{{Key: word}})
		equal(t, "warnings", cfg.Warnings, nil)
	}
}

func TestOtherNearMissesAreWarnedOf(t *testing.T) {
	toQueue := func(arguments string) string {
		return withLinks("from: {cluster: eu, queue: a}, to: {cluster: us, arguments: {" + arguments + "}}")
	}
	filtered := func(value string) string {
		return withLinks(streams[:len(streams)-1] + ", filter_value: " + value + "}")
	}
	for file, want := range map[string]string{
		withBindings("[follow]"):                            "in a list this is a binding key",
		withBindings("following"):                           "nothing is followed",
		withBindings("[{arguments: {X_Match: any, a: b}}]"): "if you mean x-match",
		toQueue("max-length: 5"):                            "if you mean x-max-length,",
		toQueue("x-queue-tpye: quorum"):                     "if you mean x-queue-type",
		filtered("Properties.Subject"):                      "name of a header",
		filtered("property.reply_to"):                       "name of a header",
		withLinks("from: {cluster: eu, queue: a}, to: {cluster: us, exchange: (AMQP default)}"): "the default exchange",
	} {
		wantOne(t, load(t, file, at("")).Warnings, want)
	}
	for _, file := range []string{
		withBindings("orders"), withBindings("[follow, unfollow]"), withBindings("[{arguments: {x-match: any, match: b}}]"),
		toQueue("x-queue-type: quorum, x-tenant: a"), filtered("properties.to"), filtered("region"),
	} {
		equal(t, file, load(t, file, at("")).Warnings, nil)
	}
}
