# If several cued patterns match the same words, the earlier one takes precedence.
last_four:
  forms: ["{digit*4}"]
  cues: [last four, ending in, ends in, pin]
  intros: [The last four digits are, It is the card ending in, My pin is]
  asks: ["What are the last four digits of your card?", Please say your pin.]
  weight: 0.4
card:
  forms: ["{digit*4} {digit*4} {digit*4} {digit*4}"]
  cues: [card]
  intros: [My card number is, The card is, The number on my card is]
  asks:
    - What is your card number?
    - Please read me the long number on your card.
    - Can I have your credit card number?
    - Which card would you like to pay with?
  weight: 3.5
postcode:
  forms: ["{digit*5}", "{capital*1..2}{digit*1..2} {digit}{capital*2}"]
  cues: [zip, postcode, post code, postal code]
  intros: [My zip code is, The postcode is, The postal code is]
  asks: ["What is your zip code?", "And the postcode?", "Can I have your postal code, please?"]
phone:
  forms: ["{digit*3}-{digit*3}-{digit*4}"]
  cues: [phone, telephone, mobile, cell, call me, reach me, reach you, my number]
  unannounced: true
  intros: [My phone number is, My number is, You can reach me at, Call me on]
  asks: ["What is your phone number?", "What number can we reach you on?", Please say your mobile number.]
  weight: 4
quantity:
  forms: ["{number}"]
  cues: [how many, how old]
  asks: ["How many people are coming?", "How old are you?", "How many would you like?"]
  weight: 0.3
birth_date:
  forms: ["{month} {day}, {year}", "{day} {month} {year}"]
  cues: [birth, born]
  intros: [I was born on, My date of birth is]
  asks: ["What is your date of birth?", "When were you born?"]
  weight: 0.8
date:
  forms: ["{month} {day}"]
  cues: [date, what day]
  intros: [The date is]
  asks: ["What date would you like?", "What day suits you?"]
  weight: 0.2
email:
  forms: ["{letter*2..20}{at}{provider}{dot}{domain}", "{letter*2..20}{digit*1..3}{at}{provider}{dot}{domain}"]
  cues: [email, e-mail]
  intros: [My email is, The email address is, You can email me at]
  asks: ["What is your email address?", "Could you spell your email?"]
  profile_field: Email
  weight: 1
address:
  forms: ["{number*1..4} {word} {street}", "{number*1..4} {word} {word} {street}"]
  cues: [address, live]
  intros: [My address is, I live at, The delivery address is]
  asks: ["What is your street address?", "Where do you live?"]
  weight: 0.8
name:
  forms: ["{capital*3..20}"]
  cues: [name, surname, spell, spelled, spelt]
  unannounced: true
  intros: [My last name is, My surname is spelled, The name is]
  asks: ["How do you spell your last name?", "Could you spell your name?"]
  profile_field: Name
  weight: 1
