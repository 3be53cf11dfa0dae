#!/bin/sh
# Greets a user 7 days after they sign up, unless they have left.
# Usage: greeting.sh (signup USER | leave USER | greet). It needs the topic greetings.
set -eu

case ${1-} in
signup) exec stratalog produce greetings --delay 7d --timer-id "greet-$2" -- "$2" ;;
leave) exec stratalog timer cancel greetings "greet-$2" ;;
greet) exec stratalog consume greetings --group greeter --exec 'echo "How was your first week, $(cat)?"' ;;
*) echo "usage: $0 (signup USER | leave USER | greet)" >&2; exit 2 ;;
esac
