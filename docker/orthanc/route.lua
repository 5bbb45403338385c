-- Send the node everything but its own results. It discards what is not a fundus photograph.
function OnStoredInstance(id, tags, metadata, origin)
  if origin["RemoteAet"] ~= "RETINODE" then
    SendToModality(id, "retinode")
  end
end
