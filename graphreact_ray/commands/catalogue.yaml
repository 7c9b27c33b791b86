# An invented catalogue, model-written and model-labelled. It shows the tool at work and measures nothing.
# Each product is: id, title, text, and the ids of products that are bought with it.
# The last one or two of each class have a text that points to another class.
Camping:
  description: Gear for sleeping and eating outdoors, such as tents, backpacks and trail stoves.
  products:
    - [tent, Two-person dome tent, "Waterproof tent for camping and hiking trips, with a rain fly and eight pegs.", [bag, lantern]]
    - [bag, Mummy sleeping bag, Keeps campers warm down to freezing and packs into a small sack., [pad]]
    - [pad, Inflatable sleeping pad, A light mat that lifts you off the cold ground inside a tent., [tent]]
    - [lantern, Folding lantern, Lights up a campsite for thirty hours on one charge., [stove]]
    - [stove, Pocket gas burner, Boils water on the trail in three minutes. Made for backpackers., [bag, kettle]]
    - [ridge, Ridge 40, Our best seller is back in green. Forty litres and a padded hip belt., [tent, pad, stove]]
    - [pup, Little Pup, Small and light. Sleeps anywhere and never minds the rain., [bag, pad, lantern, stove]]
Cooking:
  description: Pans, knives and other tools for a kitchen at home.
  products:
    - [skillet, Cast iron skillet, "A heavy pan for searing steak, frying eggs and baking cornbread.", [knife, spatula]]
    - [knife, Chef's knife, "An eight-inch kitchen blade for chopping vegetables, herbs and meat.", [board]]
    - [board, Maple cutting board, A thick board for preparing food that is gentle on kitchen knives., [skillet]]
    - [spatula, Silicone spatula set, "Stir sauces, fold batter and flip pancakes without scratching the pan.", [whisk]]
    - [whisk, Balloon whisk, "Beats eggs and whips cream for cakes, omelettes and other recipes.", [board]]
    - [kettle, Gooseneck kettle, Heats water on any kitchen hob and pours slowly for coffee and tea., [skillet]]
    - [mandoline, Classic mandoline, Maple body and three settings. Crisp and even every time., [knife, board, whisk, spatula]]
Music:
  description: Instruments, and accessories for playing them.
  products:
    - [guitar, Acoustic guitar, A full-size instrument with a spruce top and a warm tone for strumming songs., [strings, capo]]
    - [strings, Bronze guitar strings, A light set of six strings that sounds bright and stays in tune., [tuner]]
    - [capo, Spring capo, Clamps across the frets so that you can play the same chords in a higher key., [strings]]
    - [tuner, Clip-on tuner, "Shows the pitch of a guitar, violin or ukulele, even on a noisy stage.", [guitar]]
    - [piano, Digital piano, Eighty-eight weighted keys and a sustain pedal for practising at home., [tuner]]
    - [tempo, Tempo Mini, A pocket-sized favourite. Forty to two hundred beats a minute., [piano, guitar]]
    - [sticks, Hickory sticks, A pack of six with a rich finish. Great for rolls., [piano, guitar, tuner, strings]]
Pets:
  description: Food, toys and care for dogs and cats.
  products:
    - [leash, Reflective dog leash, A strong lead with a soft handle for walking your dog at night., [collar, chew]]
    - [collar, Padded dog collar, Fits puppies and grown dogs and has a ring for a name tag., [bowl]]
    - [chew, Rubber chew bone, A tough toy that keeps a dog busy and cleans its teeth., [bowl]]
    - [bowl, Slow feeder bowl, Ridges stop hungry dogs and cats from gulping their food., [litter]]
    - [litter, Clumping cat litter, Low-dust clay that locks in odours and keeps your cat's tray fresh., [post]]
    - [post, Scratching post, A sisal tower where kittens and cats can stretch and sharpen their claws., [bowl]]
    - [bacon, Smoky bacon strips, Slowly dried and full of flavour. Two a day are plenty., [leash, collar, chew, bowl]]
