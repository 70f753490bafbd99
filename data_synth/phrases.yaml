# The grammar of agent prompts and caller replies. <symbol> expands to one of its productions, and <name> to a random name.
# A ~ follows each word after which the turn would be complete.
exchange:
  - <opening> => <turn>
  - <opening> => <turn>
  - <opening> => <turn>
  - <opening> => <greeting>~, <turn>
  - <yes_or_no> => <reply>.
  - <yes_or_no> => <reply>.
  - <yes_or_no> => <agree>~, <request>.
  - <closing> => <farewell>.
  - <statement> => <command>.
  - <statement> => <acknowledgement>.
  - <statement> => <question>?
  - When would suit you? => <time_answer>.
  - Where are you travelling to? => <city>.
  - Who am I speaking to? => <introduction>.
  - What can I get you? => <order>.
  - Anything to drink? => <order>.
  - <time_question> => <clock_answer>.
  - <amount_question> => <amount_answer>.
  - <opening> => <numeric_turn>.
  - <yes_or_no> => <hold>.
  - <amount_question> => <hold>.
opening: ["How can I help you today?", "Thanks for calling, what can I do for you?", "What seems to be the problem?", "Hello, how may I help?", "Go ahead, I am listening."]
yes_or_no: ["Is that correct?", "Would you like me to <verb> it?", "Does <day> work for you?", "Do you have an account with us?", "Shall I go ahead?", "Are you still there?"]
closing: ["Is there anything else I can help with?", "That is all done for you.", "Have a good day.", "You are all set."]
statement: ["I have found your booking.", "The next <seat> leaves on <day>.", "Your balance is overdue.", "Let me read you the options.", "I am sending that now."]
turn: [<request>., <request>., <request>., "<request>~, please.", "<question>?", "<question>?", "<question>?", <problem>., <problem>., <problem>~ and <request>., <problem>~ so <request>., <order>., <introduction>., "<introduction>~, and <request>."]
request:
  - <want> <verb> <thing>
  - <want> <verb> <thing>~ <when>
  - <want> <verb> <thing>~ because <reason>
  - <want> book a <seat>~ to <city>~ <when>
  - <want> speak to <person>~ about <thing>
  - <want> speak to <name>
  - <want> know if <thing> <state>
  - <want> <errand>
  - <want> <errand>~ <when>
  - send <thing> to <place>
  - please <verb> <thing>
  - move <thing> to <day>
  - put me through to <name>
  - tell <name> that <reason>
  - I'm looking for <place>
question:
  - can you <verb> <thing>
  - could you help me~ <errand>
  - can I <errand>~ <when>
  - is there a <seat> to <city>~ <when>
  - what time does <place> open~ on <day>
  - how much is a <seat>~ from <city> to <city>
  - could <person> call me~ <when>
  - where can I find <thing>
  - how do I <errand>
  - do you know when <thing> will be ready
  - how long will that take
  - what does that mean
  - is <name> available~ <when>
  - are you open~ <when>
  - why was <thing> cancelled
  - can you say that again
  - what's the weather like~ in <city>
  - does that include <extra>
  - who am I speaking to
  - how much is it
problem:
  - I lost <thing>
  - something is wrong~ with <thing>
  - <thing> never arrived
  - I was charged twice~ for <thing>
  - nobody at <place> could find <thing>
  - I have been waiting since <day>
  - I can't <errand>
  - I think <thing> <state>
  - <name> told me to <verb> <thing>
  - I have a question~ about <thing>
  - my <device> stopped working~ <ago>
  - I bought a <device>~ from <name>~ <ago>
order:
  - <ordering> a <size> <drink>
  - <ordering> a <size> <drink>~ with <extra>
  - <ordering> a <drink>~ with <extra>~ and <extra>
  - <ordering> a <food>~ and a <drink>
  - a <size> <drink>~, please
introduction: [my name is <name>, this is <name>, "it's <name>~ <name>", I'm calling from <name>, this is <name>~ from <place>]
reply: [<agree>, <agree>, <disagree>, <disagree>, "<agree>~, please", "<agree>~, that is right", "<disagree>~, thanks", "<disagree>~, that's wrong", "<agree>~, I do", "<disagree>~, I don't", that works~ for me, sounds good~ to me, I think so, I don't know, I'm not sure, not really, not yet, maybe, of course, go ahead, that's correct, I guess so]
agree: ["yes", "yes", "yes", yeah, yep, sure, okay, correct, absolutely, right]
disagree: ["no", "no", "no", nope]
command: [stop, stop, stop, wait, cancel, help, repeat, next, go back, start over, never mind, repeat that, operator, agent, continue, skip, slow down, stop it, undo that, go]
acknowledgement: [okay, got it, I see, great, "perfect~, thank you~ so much", "great~, thanks", "all right", "okay~, cool", that's fine, understood, oh no, "oh, okay", wonderful, fine]
farewell: [thank you, thank you~ so much, thank you~ so much, thank you~ very much, thanks, thanks~ a lot, bye, goodbye, "no~, that's all", "no~, that's it~, thank you", you too, "thanks~, bye", that will be all, have a nice day]
greeting: [hi, hello, good morning, hi there, "yeah, hi"]
time_answer: [<when>, <when>, <day>, <day>~ <daytime>, how about <day>, maybe <day>~ <daytime>, any time~ after lunch, as soon as possible]
want: [I want to, I need to, I would like to, I'd like to, I'd like to, I am calling to, we were hoping to, I'm trying to, I just wanted to, I was wondering if I could]
ordering: [I'd like, can I get, can I have, I'll have, give me, I want, may I have, make me]
verb: [change, cancel, check, confirm, update, renew, return, replace, track, print, pay for, reschedule, upgrade]
errand: [reset my password, check my balance, pay a bill, open an account, close my account, transfer some money, make an appointment, report a problem, get a refund, order new checks, book a table, log in, change my address, see a doctor, leave a message]
thing: [my order, the booking, my ticket, the parcel, my card, the invoice, my appointment, our table, the receipt, my password, the delivery, my prescription, my flight, my subscription, the last payment, my debit card, our reservation, the insurance claim, my hotel room, the new contract]
state: [has been shipped, is still valid, was approved, has expired, went through, is missing, can be changed]
reason: [I'm running late, my plans have changed, I moved house, it was too expensive, I'm not feeling well, the meeting is off]
when: [today, tomorrow~ morning, tomorrow, on <day>, before <day>, after lunch, next week, in the evening, by the weekend, this afternoon, right now, next <day>]
ago: [yesterday, last week, this morning, a few days ago, last <day>]
day: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
daytime: [morning, afternoon, evening, at noon]
hold: [hold on, one moment, hang on, just a second, one second, give me a minute, let me check, let me see, wait a moment, "yes~, hold on", "okay~, one moment please", "let me think", "um, hang on a second"]
time_question: ["What time would you like?", "When should we call?", "What time does it start?"]
amount_question: ["How much was it?", "What is the amount?", "How much would you like to add?"]
clock_answer: [<clock>, <clock>, at <clock>, how about <clock>, <day>~ at <clock>]
amount_answer: [<amount>, <amount>, it was <amount>, about <amount>]
numeric_turn: [I was charged <amount>, the <seat> leaves at <clock>, I need <below_hundred> of them, we are in room <hundreds>, it has been <below_hundred> days, I live at <unit> <above_ten> <name> Street]
clock: [<hour> <minute>, <hour> <minute>~ AM, <hour> <minute>~ PM, <hour> AM, <hour> PM, <hour> o'clock]
amount: [<below_hundred> dollars, <hundreds> dollars, <hundreds> dollars, <unit> thousand <hundreds> dollars, <below_hundred> dollars~ and <above_ten> cents]
hour: [<unit>, <unit>, <unit>, ten, eleven, twelve]
minute: [fifteen, thirty, forty five, oh five, ten, twenty, twenty five, forty, fifty]
hundreds: [<unit> hundred, <unit> hundred and <below_hundred>, <unit> hundred <above_ten>, a hundred and <below_hundred>]
below_hundred: [<unit>, <above_ten>, <above_ten>]
above_ten: [<teen>, <tens>, <tens> <unit>, <tens> <unit>]
unit: [one, two, three, four, five, six, seven, eight, nine]
teen: [ten, eleven, twelve, thirteen, fourteen, fifteen, sixteen, seventeen, eighteen, nineteen]
tens: [twenty, thirty, forty, fifty, sixty, seventy, eighty, ninety]
seat: [flight, train, bus, ferry, window seat, return ticket]
city: [Boston, Denver, Dublin, Lisbon, Madrid, Oslo, Paris, Sydney, Toronto, Vienna, New York, San Diego, <name>]
person: [a manager, the doctor, an agent, the driver, someone, a real person]
place: [the office, the pharmacy, the station, my hotel, the front desk, the warehouse, the nearest branch, the airport]
device: [router, laptop, printer, washing machine, heater, tablet]
size: [small, medium, large, regular, strong, iced]
drink: [coffee, tea, latte, lemonade, hot chocolate, espresso, smoothie, orange juice]
food: [sandwich, cheese pizza, salad, burger, muffin]
extra: [milk, sugar, a little cream, extra ice, some honey, oat milk, lots of syrup]
