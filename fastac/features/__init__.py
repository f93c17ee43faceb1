"""Feature maps. A critic is a feature map too: critics differ only in what they see."""
