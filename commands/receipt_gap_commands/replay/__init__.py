"""The pages that `receipt-gap play` serves: the replay of a study, and the playground."""
